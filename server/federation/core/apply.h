/* Applying each kind of proposal to a replica. The result must be the same on every server. */
#pragma once

#include "common/base/error.h"
#include "common/federated/plan.h"
#include "server/federation/core/model.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/replica_state.h"
#include "server/federation/core/rounds.h"

/* One proposal while it is being applied, and its result. `origin` is the rank of the server that
 * made the proposal, and `own` is NULL on every other server. */
struct apply_context {
    const Muster__V1__Proposal *message;
    int32_t origin;
    struct proposal *own;
    struct answer answer;
    muster_error refusal;
};

/* Applies one proposal, and sets the context's answer or refusal. A failure means that this
 * server's state can no longer follow the others'. */
muster_status replica_apply(struct replica *replica, struct apply_context *context,
                            muster_error *error);

/* Begins a new instance, and takes over the caller's reference to its first model. That is a draft
 * whose tensors' roles have been marked. */
void replica_open_instance(struct replica *replica, const struct plan *plan, struct model *model);

/* Refuses a plan with a privacy budget unless the state is durable, since a restart would forget
 * what has been spent. */
muster_status replica_check_durable(const struct plan *plan, bool is_durable, muster_error *error);
