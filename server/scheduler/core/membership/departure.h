/* Removing nodes that are lost, are evicted or leave, and applying the job's failure policy. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Marks the node as lost, which may end the run. The caller must run membership_review
 * afterwards. */
void membership_cut_off(struct node *node, const char *why);

/* Marks the node as lost, which may end the run, and reviews the run. */
void membership_lose(struct node *node, const char *why);

/* Like membership_lose, for a node that an earlier failure brought down. The run takes `origin` as
 * its cause. */
void membership_lose_as_victim(struct node *node, const char *why, const struct cause *origin);

/* Refuses an id that the run has never had. *out is NULL if the node is retired. */
muster_status membership_find(const struct run *run, const char *node_id, struct node **out,
                              muster_error *error);

/* Handles an operator's EvictNode. Evicting a node that has gone succeeds and does nothing. */
muster_status scheduler_evict(struct run *run, const char *node_id, const char *reason,
                              muster_error *error);

/* Handles Leave. Under `abort`, the run fails if it needs the node. */
muster_status scheduler_leave(struct node *node, muster_error *error);
