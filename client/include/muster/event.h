/* A job's events, from the moment that the node registered.
 *
 * They come in order, and none is missed or repeated when the node reconnects or the scheduler
 * restarts. A node keeps 1024 that have not been read. A reader further behind than that, here or
 * on the scheduler, gets MUSTER_EVENT_MISSED in the place of those that are gone. */
#ifndef MUSTER_EVENT_H
#define MUSTER_EVENT_H

#include <muster/node.h>

/* The types of event. The list only grows, so expect types that you do not know. The node itself
 * raises the types from 1001 on, and such events have no sequence number. */
enum {
    /* The job has formed, recovered or changed size. */
    MUSTER_EVENT_JOB_READY = 1,
    /* A node has died or fallen silent. */
    MUSTER_EVENT_NODE_LOST = 2,
    /* One of the job's communicators has failed, whether or not this node is a member. */
    MUSTER_EVENT_GROUP_FAILED = 3,
    /* All workers have finished, so the servers should finish too. */
    MUSTER_EVENT_WORKERS_FINISHED = 4,
    /* The job has ended successfully. */
    MUSTER_EVENT_JOB_FINISHED = 5,
    /* The job has failed. */
    MUSTER_EVENT_JOB_FAILED = 6,
    /* A node has given up its rank. */
    MUSTER_EVENT_NODE_LEFT = 8,
    /* A change of the job's size has begun. */
    MUSTER_EVENT_SCALING_STARTED = 9,
    /* A world should be formed again at another size. A commit will say so to all members at
     * once. */
    MUSTER_EVENT_RESIZE_DUE = 10,
    /* A change of size is complete. */
    MUSTER_EVENT_SCALING_DONE = 11,
    /* A change of size has been undone. */
    MUSTER_EVENT_SCALING_ROLLED_BACK = 12,
    /* A node has called muster_node_send_event. */
    MUSTER_EVENT_USER = 13,

    /* The scheduler has not answered for the scheduler timeout, or has forgotten the job. */
    MUSTER_EVENT_SCHEDULER_LOST = 1001,
    /* The scheduler answers again. */
    MUSTER_EVENT_SCHEDULER_BACK = 1002,
    /* This node has been given up for lost, or replaced. */
    MUSTER_EVENT_EVICTED = 1003,
    /* The job no longer needs this node. */
    MUSTER_EVENT_REMOVED = 1004,
    /* Some events were dropped here, because they were not read in time. */
    MUSTER_EVENT_MISSED = 1005,
};

/* The most data that an event can carry. */
enum {
    MUSTER_EVENT_DATA_BYTES = 1024
};

/* One event. Set `size` before asking. */
typedef struct muster_event {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The event's number in the job. It is the same on every node, and has no gaps. */
    uint64_t sequence;
    /* The job's epoch when the event happened. */
    uint64_t epoch;
    /* For MUSTER_EVENT_MISSED, how many events are gone. */
    uint64_t missed;
    /* A MUSTER_EVENT_ value. */
    int32_t type;
    /* The rank of the node that the event is about or from, or -1. */
    int32_t rank;
    /* How many worker ranks the job has. */
    int32_t workers;
    /* How many server ranks the job has. */
    int32_t servers;
    /* For MUSTER_EVENT_USER, the sender's code. */
    int32_t code;
    /* How many bytes of `data` are in use. */
    uint32_t data_bytes;
    /* For MUSTER_EVENT_USER, the sender's data. */
    uint8_t data[MUSTER_EVENT_DATA_BYTES];
    /* The id of the node that the event is about or from, or "". */
    char node_id[136];
    /* A description for people, as one line of UTF-8 without control characters. */
    char message[496];
} muster_event;

/* Takes the oldest event, waiting for one for at most `timeout_ms`. Without one it gives
 * MUSTER_DEADLINE_EXCEEDED. Any thread may call it, unless a callback is set. */
MUSTER_API muster_status muster_node_next_event(muster_node *node, int64_t timeout_ms,
                                                muster_event *out, muster_error *error);

/* Gives a descriptor that is readable while there is an event to take, or -1 for NULL. Only poll
 * it, since the node owns it. */
MUSTER_API int muster_node_event_fd(const muster_node *node);

/* The callback of muster_node_on_event. It is given each event, which is valid until it returns. It
 * may call the library, except for muster_node_on_event and muster_node_free. */
typedef void muster_event_callback(const muster_event *event, void *context);

/* Starts a thread that takes the events, from the oldest unread one on, and gives each to the
 * callback. A slow callback delays only later events. Before this function replaces a callback, and
 * before muster_node_free removes one, that callback is given the events that are waiting. A NULL
 * callback removes the current one. */
MUSTER_API muster_status muster_node_on_event(muster_node *node, muster_event_callback *callback,
                                              void *context, muster_error *error);

/* Sends every node of the job, this one too, an event with up to MUSTER_EVENT_DATA_BYTES. */
MUSTER_API muster_status muster_node_send_event(muster_node *node, int32_t code, const void *data,
                                                size_t bytes, muster_error *error);

#endif
