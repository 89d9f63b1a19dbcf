/* The data of streams, and of the links that carry them, divided by the thread that owns it. */
#pragma once

#include <stdatomic.h>

#include "client/mesh/mesh.h"
#include "client/multiplexer/frame.h"
#include "common/base/list.h"

struct stream_request {
    struct multiplexed_stream *stream;
    uint64_t index; /* How many requests the stream had before it. */
    uint8_t *data;
    size_t size; /* When a receive ends, this becomes the size of its message. */
    bool is_in_use;
};

struct multiplexed_stream {
    struct stream_worker *worker;
    int32_t peer_rank;
    uint64_t number;

    /* The user fills in a request and then counts it as started. The worker has it from then until
     * it counts it as ended. */
    struct stream_request requests[LIMIT_STREAM_REQUESTS];
    _Atomic uint64_t started;
    _Atomic uint64_t ended;
    /* The worker writes `failure` once, sets has_failed, and then touches no request. */
    atomic_bool has_failed;
    muster_error failure;

    /* The worker's mutex guards these two. */
    struct list_entry in_worker;
    bool wants_closing;

    /* Only the worker's thread touches the remaining fields. */
    struct shared_link *carrier;
    struct list_entry in_link;
    /* How many receives the sender has been told of. Both ends keep this. */
    uint64_t credit;
    size_t offset;     /* How much of the oldest request's message has moved. */
    bool is_announced; /* FRAME_OPEN has been written or read. */
    bool is_closed;
    bool has_peer_closed;
};

/* A frame that is being written or read. */
struct frame_progress {
    struct frame frame;
    size_t done; /* This counts the frame's own bytes, and then its data. */
    uint8_t *data;
    /* The stream whose request holds the data, or NULL if none does. */
    struct multiplexed_stream *stream;
};

/* One end of the link that carries the streams from one member to another. */
struct shared_link {
    struct list_entry in_worker;
    struct peer *peer;
    struct link *link; /* This is NULL until it is open. */
    struct list streams;
    struct frame_progress out; /* Its type is 0 between frames. */
    struct frame_progress in;
    bool has_write_failed;
    bool has_ended;
    /* When the link last moved bytes or began to be waited for, or 0 if nothing waits for it. */
    int64_t active_ns;
    /* Takes the place of a closed stream's buffer for the rest of a frame. */
    uint8_t spare[FRAME_DATA_BYTES];
};
