/* Keeping weights and moments finite.
 *
 * A worker commits a push only when every server has prepared it, so a refusal at that point
 * changes nothing anywhere. A server that prepares a push thus promises to apply it, whatever
 * becomes of the other prepared pushes. Nearly always, bounds on the gradients and on each slice
 * show that no mean and no order of those pushes can overflow, and no weight has to be read. If the
 * bounds do not show that, the push is risky, and its update is worked out on copies:
 *
 * - In synchronous mode it is tried both alone and with the other pushes of its step, since any of
 *   those may be withdrawn.
 * - In asynchronous mode it is accepted only while no other push is prepared, and the next push
 *   must wait until it has been applied. */
#pragma once

#include "common/base/error.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/push.h"

/* Prepared pushes that may be applied together, or one after another. */
struct push_group {
    struct push *const *pushes; /* In the order in which they are summed. */
    size_t count;
    uint64_t shards;        /* A bit for each shard that they would change. */
    struct index_range own; /* All of the server's shards. */
    bool is_asynchronous;
};

/* Refuses a newly prepared push that could overflow in any update that it may become part of. The
 * group must include the push. MUSTER_UNAVAILABLE means that it should be sent again later. */
muster_status overflow_check_push(struct push *push, const struct push_group *group,
                                  muster_error *error);

/* Whether applying the group now would overflow. Every push in it has passed
 * overflow_check_push. */
bool overflow_would_occur(const struct push_group *group);
