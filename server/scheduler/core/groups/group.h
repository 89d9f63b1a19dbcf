/* Creating, finding and freeing groups. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"

/* Returns whether the key names the world of the caller's role. */
bool group_is_world_key(const char *key);

/* Drops the record of a keyed group that has no waiters and no generations, and frees it. */
void group_free(struct group *group);

/* Makes a keyed group, whatever the limit. Returns NULL if memory ran out. */
struct group *group_new(struct run *run, const char *key);

/* Keeps the run's list of idle groups up to date. Call it after a change to the group's waiters or
 * generations. */
void group_note_use(struct group *group);

/* Makes a keyed group. At the run's limit, it frees an idle group or else fails. */
muster_status group_add(struct run *run, const char *key, struct group **out, muster_error *error);

/* Returns the group that the node means by this key, or NULL. */
struct group *group_find(const struct node *node, const char *key);
