/* Choosing the rank of each member of a group. Either all members choose their ranks, or they are
 * sorted by locality, role and rank in the job. A node's devices then follow its ring order if it
 * gave one, and otherwise its strongest links. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"

/* Refuses a placement that is invalid in itself, or that conflicts with those of the group's
 * waiters. `group` may be NULL. */
muster_status member_placement_check(const struct node *node, const struct group *group,
                                     const struct group_request *request, muster_error *error);

/* Indexes a waiter that is about to be queued by the rank that it chose, if any. Returns false if
 * memory ran out. */
bool member_placement_claim_rank(struct group *group, struct waiter *waiter);

/* In a full group, refuses each node whose ring order names a device that is not a member. */
void member_placement_refuse_gaps(struct group *group);

/* Sorts waiters into the order of ranks. There must be one for each member. */
void member_placement_order(const struct waiter **waiters, size_t count);
