/* A job's events, from the moment that the node registered.
 *
 * They come in order, and none is missed or repeated when the node reconnects or the scheduler
 * restarts. A node keeps 1024 that have not been read. A reader further behind than that, here or
 * on the scheduler, gets MUSTER_EVENT_MISSED in the place of those that are gone. */
#ifndef MUSTER_EVENT_H
#define MUSTER_EVENT_H

#include <muster/node.h>

/* The list only grows, so expect types that you do not know. */
enum {
    MUSTER_EVENT_JOB_READY = 1, /* It has formed, recovered or changed size. */
    MUSTER_EVENT_NODE_LOST = 2,
    MUSTER_EVENT_GROUP_FAILED = 3,     /* Any communicator of the job. */
    MUSTER_EVENT_WORKERS_FINISHED = 4, /* Servers should finish too. */
    MUSTER_EVENT_JOB_FINISHED = 5,
    MUSTER_EVENT_JOB_FAILED = 6,
    MUSTER_EVENT_NODE_LEFT = 8,
    MUSTER_EVENT_SCALING_STARTED = 9,
    MUSTER_EVENT_RESIZE_DUE = 10, /* A commit will say so to all members at once. */
    MUSTER_EVENT_SCALING_DONE = 11,
    MUSTER_EVENT_SCALING_ROLLED_BACK = 12,
    MUSTER_EVENT_USER = 13,

    /* These are the node's own, and have no sequence. */
    MUSTER_EVENT_SCHEDULER_LOST = 1001, /* For the scheduler timeout, or it forgot the job. */
    MUSTER_EVENT_SCHEDULER_BACK = 1002,
    MUSTER_EVENT_EVICTED = 1003,
    MUSTER_EVENT_REMOVED = 1004, /* The job no longer needs this node. */
    MUSTER_EVENT_MISSED = 1005,
};

enum {
    MUSTER_EVENT_DATA_BYTES = 1024
};

/* Set `size` before asking. */
typedef struct muster_event {
    size_t size;
    uint64_t sequence; /* The same on every node, without gaps. */
    uint64_t epoch;
    uint64_t missed; /* How many, for MUSTER_EVENT_MISSED. */
    int32_t type;
    int32_t rank;    /* Of the node that it is about or from, or -1. */
    int32_t workers; /* How many ranks the job has. */
    int32_t servers;
    int32_t code; /* These three are the sender's, for MUSTER_EVENT_USER. */
    uint32_t data_bytes;
    uint8_t data[MUSTER_EVENT_DATA_BYTES];
    char node_id[136];
    char message[496]; /* One line of UTF-8 without control characters. */
} muster_event;

/* Takes the oldest event, waiting for one at most that long. Without one it gives
 * MUSTER_DEADLINE_EXCEEDED. Any thread may call it, unless a callback is set. */
MUSTER_API muster_status muster_node_next_event(muster_node *node, int64_t timeout_ms,
                                                muster_event *out, muster_error *error);

/* Readable while there is an event to take. Only poll it: the node owns it. -1 for NULL. */
MUSTER_API int muster_node_event_fd(const muster_node *node);

/* Has a thread of its own take the events, from the oldest unread one on, and give each to the
 * callback. A slow callback delays only later events. It may call the library, but for this
 * function and muster_node_free. Those two first let it have the events that are waiting. NULL
 * removes it. */
typedef void muster_event_callback(const muster_event *event, void *context);
MUSTER_API muster_status muster_node_on_event(muster_node *node, muster_event_callback *callback,
                                              void *context, muster_error *error);

/* Sends every node of the job, this one too, an event with up to MUSTER_EVENT_DATA_BYTES. */
MUSTER_API muster_status muster_node_send_event(muster_node *node, int32_t code, const void *data,
                                                size_t bytes, muster_error *error);

#endif
