/* What the council's files share. */
#pragma once

#include "server/federation/core/delta_sum.h"
#include "server/federation/core/model_step.h"
#include "server/federation/core/replica.h"

struct replica {
    struct replica_options options;
    muster_comm *world;
    uint64_t server_id;
    bool has_served;
    bool is_current;       /* It has served, and has been in every world since. */
    bool is_waiting;       /* For a server that may have a later state. */
    struct plan plan;      /* From the file, */
    struct model *initial; /* with its model; or NULL. */
    struct plan proposed;

    struct federation_state state;
    struct federation_state stored; /* What to go back to if a turn fails. */
    bool has_changed;
    struct rounds rounds;
    struct aggregate aggregate;
    struct delta_sum delta_sum;    /* Where the plan has terms. */
    struct note_store *note_store; /* While a masked attempt is under way. */
    int charged_draws; /* How many drawings of noise the attempt has been charged for. */
    struct candidate candidate;
    struct outcome lost; /* The attempt that an adjournment ended, if it has a number. */

    struct list taken;
    int64_t now_ms;
    int64_t calendar_ms;
    int64_t skew_ms; /* What to add to the agreed time for this host's. */
    int64_t busy_ms; /* When a turn last had a proposal. */
};

/* One server's proposal. `own` is NULL on the others. */
struct apply_context {
    const Muster__V1__Proposal *message;
    int32_t origin;
    struct proposal *own;
    struct answer answer;
    muster_error refusal;
};

/* Fails only if this server cannot go on as the others do. */
muster_status replica_apply(struct replica *replica, struct apply_context *context,
                            muster_error *error);

/* Takes the caller's hold on the model, which is a draft whose tensors' roles are marked. */
void replica_open_instance(struct replica *replica, const struct plan *plan, struct model *model);

/* Stores the ledger if it has changed, waits for the others to, and posts to the desk. */
muster_status replica_publish(struct replica *replica, muster_error *error);

void replica_log_outcome(struct replica *replica, const struct outcome *outcome);

/* Lets go of what belongs to the attempt. */
void replica_drop_attempt(struct replica *replica);

/* Spends privacy, until the attempt has paid for that many drawings of noise. */
void replica_charge_privacy(struct replica *replica, int draws);

/* Refuses a plan whose privacy budget could be forgotten. */
muster_status replica_check_durable(const struct plan *plan, bool is_durable, muster_error *error);
