/* Where a server's two threads meet. The loop, which talks to callers, leaves proposals. The
 * council takes them, and brings back their answers and the latest view. */
#pragma once

#include <pthread.h>

#include "server/federation/core/board.h"
#include "server/federation/core/ledger.h"

#define PROPOSAL(kind) MUSTER__V1__PROPOSAL__KIND__KIND_##kind

struct proposal {
    struct list_entry entry;
    struct buffer bytes;  /* A muster.v1.Proposal. */
    struct model *upload; /* Held, or NULL. */
    void *owner;          /* The loop's own. */
    bool is_waiting;      /* The council has not taken it. */
    struct answer answer;
    muster_error refusal; /* Instead of the answer, if it has a status. */
};

struct view {
    char safe_mode[300]; /* Why; or empty. */
    int32_t servers;
    enum phase phase;
    enum stage stage;
    uint32_t answers;
    bool is_held;
    struct outcome current;
    int64_t begun_ms; /* These two are on this host's clock. */
    int64_t round_end_ms;
    struct model *candidate; /* Held, during a review. */
    struct board *board;     /* Held, under secure aggregation. */
};

void view_fini(struct view *view);

struct desk {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    int wakeup; /* Rings for the loop. */
    bool is_stopping;
    struct list waiting;
    struct list answered;
    struct view view;
    bool is_ledger_new;
    struct ledger ledger;
};

/* It starts in safe mode. NULL if memory or descriptors ran out. */
struct desk *desk_new(void);
void desk_free(struct desk *desk);

struct proposal *proposal_new(const Muster__V1__Proposal *message, struct model *upload,
                              void *owner);
void proposal_free(struct proposal *proposal);

/* For the loop. */
void desk_propose(struct desk *desk, struct proposal *proposal);
/* Frees it, or else sees to it that it comes back without an owner. */
void desk_withdraw(struct desk *desk, struct proposal *proposal);
/* True if the ledger has changed. */
bool desk_collect(struct desk *desk, struct list *answered, struct view *view,
                  struct ledger *ledger);
void desk_stop(struct desk *desk);

/* For the council. It takes up to LIMIT_TURN_PROPOSALS, having waited for one until the deadline.
 */
void desk_take(struct desk *desk, int64_t deadline_ms, struct list *taken);
/* The ledger is NULL if it has not changed. */
void desk_post(struct desk *desk, struct list *answered, const struct view *view,
               const struct ledger *ledger);
/* Until the next post, all proposals are answered with that reason, and so are those given here. */
void desk_close(struct desk *desk, const char *reason, struct list *taken);
/* Returns early if the server is stopping. */
void desk_sleep(struct desk *desk, int64_t duration_ms);
