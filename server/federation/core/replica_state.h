/* The fields of a replica, for the files that implement it. Only the world loop's thread touches
 * them. */
#pragma once

#include <muster/comm.h>

#include "common/base/list.h"
#include "common/federated/plan.h"
#include "server/federation/core/aggregate.h"
#include "server/federation/core/delta_sum.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/model.h"
#include "server/federation/core/model_step.h"
#include "server/federation/core/note_store.h"
#include "server/federation/core/replica_options.h"
#include "server/federation/core/rounds.h"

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
