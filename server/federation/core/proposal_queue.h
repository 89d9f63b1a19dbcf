/* Where a server's two threads meet. The loop, which talks to callers, leaves proposals. The
 * council takes them, and brings back their answers and the latest view. */
#pragma once

#include <pthread.h>

#include "server/federation/core/federation_state.h"
#include "server/federation/core/note_store.h"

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

struct replica_view {
    char safe_mode[300]; /* Why; or empty. */
    int32_t servers;
    enum phase phase;
    enum stage stage;
    uint32_t answers;
    bool is_held;
    struct outcome current;
    int64_t begun_ms; /* These two are on this host's clock. */
    int64_t round_end_ms;
    struct model *candidate;       /* Held, during a review. */
    struct note_store *note_store; /* Held, under secure aggregation. */
};

void replica_view_fini(struct replica_view *view);

struct proposal_queue {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    int wakeup; /* Rings for the loop. */
    bool is_stopping;
    struct list waiting;
    struct list answered;
    struct replica_view view;
    bool is_state_new;
    struct federation_state state;
};

/* It starts in safe mode. NULL if memory or descriptors ran out. */
struct proposal_queue *proposal_queue_new(void);
void proposal_queue_free(struct proposal_queue *queue);

struct proposal *proposal_new(const Muster__V1__Proposal *message, struct model *upload,
                              void *owner);
void proposal_free(struct proposal *proposal);

/* For the loop. */
void proposal_queue_add(struct proposal_queue *queue, struct proposal *proposal);
/* Frees it, or else sees to it that it comes back without an owner. */
void proposal_queue_withdraw(struct proposal_queue *queue, struct proposal *proposal);
/* True if the ledger has changed. */
bool proposal_queue_collect(struct proposal_queue *queue, struct list *answered,
                            struct replica_view *view, struct federation_state *state);
void proposal_queue_stop(struct proposal_queue *queue);

/* For the council. It takes up to LIMIT_TURN_PROPOSALS, having waited for one until the deadline.
 */
void proposal_queue_take(struct proposal_queue *queue, int64_t deadline_ms, struct list *taken);
/* The ledger is NULL if it has not changed. */
void proposal_queue_publish(struct proposal_queue *queue, struct list *answered,
                            const struct replica_view *view, const struct federation_state *state);
/* Until the next post, all proposals are answered with that reason, and so are those given here. */
void proposal_queue_close(struct proposal_queue *queue, const char *reason, struct list *taken);
/* Returns early if the server is stopping. */
void proposal_queue_sleep(struct proposal_queue *queue, int64_t duration_ms);
