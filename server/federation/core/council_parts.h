/* What the council's files share. */
#pragma once

#include "server/federation/core/changes.h"
#include "server/federation/core/council.h"
#include "server/federation/core/model_step.h"

struct council {
    struct council_options options;
    muster_comm *world;
    uint64_t server_id;
    bool has_served;
    bool is_current;       /* It has served, and has been in every world since. */
    bool is_waiting;       /* For a server that may have a later state. */
    struct plan plan;      /* From the file, */
    struct model *initial; /* with its model; or NULL. */
    struct plan proposed;

    struct ledger ledger;
    struct ledger stored; /* What to go back to if a turn fails. */
    bool has_changed;
    struct rounds rounds;
    struct aggregate aggregate;
    struct changes changes; /* Where the plan has terms. */
    struct board *board;    /* While a masked attempt is under way. */
    int charged_draws;      /* How many drawings of noise the attempt has been charged for. */
    struct candidate candidate;
    struct outcome lost; /* The attempt that an adjournment ended, if it has a number. */

    struct list taken;
    int64_t now_ms;
    int64_t calendar_ms;
    int64_t skew_ms; /* What to add to the agreed time for this host's. */
    int64_t busy_ms; /* When a turn last had a proposal. */
};

/* One server's proposal. `own` is NULL on the others. */
struct motion {
    const Muster__V1__Proposal *message;
    int32_t origin;
    struct proposal *own;
    struct answer answer;
    muster_error refusal;
};

/* Fails only if this server cannot go on as the others do. */
muster_status council_apply(struct council *council, struct motion *motion, muster_error *error);

/* Takes the caller's hold on the model, which is a draft whose tensors' roles are marked. */
void council_open_instance(struct council *council, const struct plan *plan, struct model *model);

/* Stores the ledger if it has changed, waits for the others to, and posts to the desk. */
muster_status council_settle(struct council *council, muster_error *error);

void council_log_outcome(struct council *council, const struct outcome *outcome);

/* Lets go of what belongs to the attempt. */
void council_drop_attempt(struct council *council);

/* Spends privacy, until the attempt has paid for that many drawings of noise. */
void council_charge(struct council *council, int draws);

/* Refuses a plan whose privacy budget could be forgotten. */
muster_status council_check_durable(const struct plan *plan, bool is_durable, muster_error *error);
