/* The members that wait for a group's next generation, which forms as soon as all have come. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Withdraws every blocked call of the run's nodes, and frees all of its generations and groups. */
void groups_free(struct run *run);

/* Returns the most members that this many nodes can supply. */
int64_t group_capacity(int64_t nodes, bool has_devices);

/* Refuses a group for which too few nodes are left. `world_of` is 0 for a keyed group. */
muster_status group_check_possible(struct run *run, enum role world_of, int32_t size,
                                   bool has_devices, muster_error *error);

/* Forms the next generation if the group is full, or refuses its waiters if it can never fill. */
void group_review(struct group *group);

/* Reviews every group that has waiters. */
void groups_review(struct run *run);

/* Queues the waiter. A member has one place in a generation: a retry shares it, and a different
 * request takes it over and ends the earlier one. */
void group_enqueue(struct group *group, struct waiter *waiter, int32_t size, bool has_device);

/* Queues the requests for the world that the node made while it was a spare. */
void groups_unpark(struct node *node);
