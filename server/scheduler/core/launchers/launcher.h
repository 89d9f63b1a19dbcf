/* Finding a launcher, its processes and their nodes. */
#pragma once

#include <string.h>

#include "common/pki/identity.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

/* Loops over the launcher's nodes in the run, including the retired ones. */
#define LAUNCHER_EACH_NODE(each, run, launcher_id, identity)                                       \
    for (struct node *each = launcher_next_node(run, launcher_id, identity, NULL); (each) != NULL; \
         (each) = launcher_next_node(run, launcher_id, identity, each))

/* A node or a launcher that states no step is compatible with any. */
static inline bool step_ids_differ(const char *a, const char *b)
{
    return a[0] != '\0' && b[0] != '\0' && strcmp(a, b) != 0;
}

/* Returns whether any of the launcher's processes has registered. */
bool launcher_has_joined(const struct launcher *launcher);

/* Takes a launcher's own id, or the launcher id of one of its processes. Returns NULL if there is
 * none with this identity. */
struct launcher *launcher_find(const struct scheduler *scheduler, const char *id,
                               const struct identity *identity);

/* Returns the launcher's next node in the run, or NULL. If `after` is NULL, that is its first.
 * Retired nodes count. */
struct node *launcher_next_node(const struct run *run, const char *launcher_id,
                                const struct identity *identity, const struct node *after);

/* Returns the process that has this node id, or NULL. */
struct launcher_process *launcher_find_process(struct launcher *launcher, const char *node_id);

/* Gives the node id of the process with this local rank. */
void launcher_node_id(const struct launcher *launcher, int32_t local_rank, name_text out);

/* Returns the registration that the launcher's processes are expected to make. */
struct registration launcher_registration(const struct launcher *launcher);

/* Returns the number of ranks that these settings give the launcher's role. */
int32_t launcher_role_size(const struct launcher *launcher, const struct job_settings *settings);

/* Keeps the rendezvous's count of waiting launchers right. `state` must not be LAUNCHER_WAITING. */
void launcher_set_state(struct launcher *launcher, enum launcher_state state);
