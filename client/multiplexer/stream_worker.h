/* The thread that moves a multiplexer's data in one direction. It steps that direction's links,
 * sleeps when none can move, and reports failures and long waits to the mesh. */
#pragma once

#include <pthread.h>

#include "client/comm/comm.h"
#include "client/multiplexer/stream_state.h"

struct stream_worker {
    muster_comm *comm;
    enum lane lane;
    pthread_t thread;
    bool has_thread;
    /* This end of the link from this member to itself, once a stream needs it. */
    struct link *_Atomic loopback;
    atomic_bool has_news; /* A user has changed something since the thread last looked. */
    atomic_bool is_asleep;
    atomic_bool is_ending;

    pthread_mutex_t mutex;
    pthread_cond_t has_taken_changes;
    struct list changed;  /* Streams that users have opened or closed. */
    uint64_t takings;     /* How often the thread has emptied `changed`. */
    struct list arrivals; /* Streams that peers have opened, and no user has accepted. */
    struct shared_link **by_rank;

    /* Only the thread touches the remaining fields. */
    struct list links;
    struct awaited *awaited;
    struct pollfd *polled;
    int64_t progress_ns;
    int64_t searched_ns; /* When it last looked for new links. */
    int64_t reported_ns;
};

/* Starts a zeroed worker for LANE_OUTGOING or LANE_INCOMING. stream_worker_fini must follow, even
 * on failure. */
muster_status stream_worker_init(struct stream_worker *self, muster_comm *comm, enum lane lane,
                                 muster_error *error);

/* Stops the thread, and frees its streams. Does nothing to a zeroed worker. */
void stream_worker_fini(struct stream_worker *self);

/* Has the thread look at its streams again. */
void stream_worker_notify(struct stream_worker *self);

/* Hands the thread a new sending stream. It fails only if memory runs out. */
muster_status stream_worker_add(struct stream_worker *self, struct multiplexed_stream *stream,
                                muster_error *error);

/* Gives the stream with that number that a peer has opened, or NULL. */
struct multiplexed_stream *stream_worker_accept(struct stream_worker *self, uint64_t number);

/* Hands a stream back, and returns once the thread has stopped using its buffers. */
void stream_worker_close(struct multiplexed_stream *stream);
