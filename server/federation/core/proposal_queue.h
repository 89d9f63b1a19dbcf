/* The queue between a server's two threads. The event loop, which talks to callers, adds proposals.
 * The replica's thread takes them, and later publishes their answers together with the latest view
 * and state. The functions take the queue's lock themselves. */
#pragma once

#include <pthread.h>

#include "server/federation/core/federation_state.h"
#include "server/federation/core/note_store.h"

#define PROPOSAL(kind) MUSTER__V1__PROPOSAL__KIND__KIND_##kind

/* A request to change the replicated state, and later its answer. */
struct proposal {
    struct list_entry entry;
    struct buffer bytes;  /* An encoded muster.v1.Proposal. */
    struct model *upload; /* A reference to the uploaded tensors, or NULL. */
    void *owner;          /* The call that waits for the answer. Only the event loop uses it. */
    bool is_waiting;      /* The replica has not taken it yet. */
    struct answer answer;
    muster_error refusal; /* Replaces the answer, unless its status is MUSTER_OK. */
};

/* What the RPC handlers may know of the replica's current attempt. */
struct replica_view {
    char safe_mode[300]; /* The reason for safe mode, or empty outside it. */
    int32_t servers;
    enum phase phase;
    enum stage stage;
    uint32_t answers;
    bool is_held;
    struct outcome current;
    /* When the attempt began. This time and `round_end_ms` are on this host's clock. */
    int64_t begun_ms;
    int64_t round_end_ms;
    struct model *candidate;       /* A reference to the model under review, or NULL. */
    struct note_store *note_store; /* A reference to the attempt's notes, or NULL. */
};

void replica_view_fini(struct replica_view *view);

struct proposal_queue {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    int wakeup; /* Becomes readable when the event loop has something to collect. */
    bool is_stopping;
    struct list waiting;
    struct list answered;
    struct replica_view view;
    bool is_state_new;
    struct federation_state state;
};

/* Returns a queue that is in safe mode, or NULL if memory or descriptors ran out. */
struct proposal_queue *proposal_queue_new(void);
void proposal_queue_free(struct proposal_queue *queue);

/* Encodes the message, and adds a reference to the upload, which may be NULL. Returns NULL if
 * memory ran out. */
struct proposal *proposal_new(const Muster__V1__Proposal *message, struct model *upload,
                              void *owner);
void proposal_free(struct proposal *proposal);

/* For the event loop. Takes ownership of the proposal until proposal_queue_collect returns it. */
void proposal_queue_add(struct proposal_queue *queue, struct proposal *proposal);
/* For the event loop. Frees the proposal if the replica has not taken it. Otherwise
 * proposal_queue_collect later returns it without an owner. */
void proposal_queue_withdraw(struct proposal_queue *queue, struct proposal *proposal);
/* For the event loop. Takes the answered proposals, and copies the view. If the state has changed,
 * it copies that too, and returns true. */
bool proposal_queue_collect(struct proposal_queue *queue, struct list *answered,
                            struct replica_view *view, struct federation_state *state);

/* Wakes the replica, and makes all of its later waits on the queue return at once. */
void proposal_queue_stop(struct proposal_queue *queue);

/* For the replica. Waits until the deadline for a proposal, and then takes up to
 * LIMIT_TURN_PROPOSALS. */
void proposal_queue_take(struct proposal_queue *queue, int64_t deadline_ms, struct list *taken);
/* For the replica. Hands back the answered proposals, and wakes the event loop. The state is NULL
 * if it has not changed. */
void proposal_queue_publish(struct proposal_queue *queue, struct list *answered,
                            const struct replica_view *view, const struct federation_state *state);
/* For the replica. Enters safe mode until the next proposal_queue_publish. All proposals, including
 * those in `taken`, are answered with that reason. */
void proposal_queue_close(struct proposal_queue *queue, const char *reason, struct list *taken);
/* Sleeps for that long, or until proposal_queue_stop. */
void proposal_queue_sleep(struct proposal_queue *queue, int64_t duration_ms);
