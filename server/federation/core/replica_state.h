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
    bool is_current;       /* The replica has served, and has been in every world since. */
    bool is_waiting;       /* An absent server may have a later state. */
    struct plan plan;      /* The plan from the --plan file. */
    struct model *initial; /* That plan's model, or NULL. */
    struct plan proposed;  /* The plan of a proposed instance, while it is checked. */

    struct federation_state state;
    struct federation_state stored; /* The state on disk, to go back to if a turn fails. */
    bool has_changed;               /* `state` differs from `stored`. */
    struct rounds rounds;
    struct aggregate aggregate;
    /* Used if the plan has secure aggregation or differential privacy. */
    struct delta_sum delta_sum;
    struct note_store *note_store; /* Set while a masked attempt is under way. */
    int charged_draws;             /* How many draws of noise the attempt has been charged for. */
    struct candidate candidate;
    /* The attempt that replica_suspend last interrupted, unless its `attempt` is 0. */
    struct outcome lost;

    struct list taken;   /* This server's proposals in the current turn. */
    int64_t now_ms;      /* The agreed time of the turn, on rank 0's monotonic clock. */
    int64_t calendar_ms; /* The same time on the calendar. */
    int64_t skew_ms;     /* This host's clock minus the agreed time. */
    int64_t busy_ms;     /* When a turn last had a proposal. */
};
