/* How every Muster call reports failure. */
#ifndef MUSTER_ERROR_H
#define MUSTER_ERROR_H

#include <stdint.h>

/* The outcome of a call. These are gRPC's status codes, with the same numbers. */
typedef int32_t muster_status;
enum {
    MUSTER_OK = 0,
    MUSTER_CANCELLED = 1,
    MUSTER_UNKNOWN = 2,
    MUSTER_INVALID_ARGUMENT = 3,
    MUSTER_DEADLINE_EXCEEDED = 4,
    MUSTER_NOT_FOUND = 5,
    MUSTER_ALREADY_EXISTS = 6,
    MUSTER_PERMISSION_DENIED = 7,
    MUSTER_RESOURCE_EXHAUSTED = 8,
    MUSTER_FAILED_PRECONDITION = 9,
    MUSTER_ABORTED = 10,
    MUSTER_OUT_OF_RANGE = 11,
    MUSTER_UNIMPLEMENTED = 12,
    MUSTER_INTERNAL = 13,
    MUSTER_UNAVAILABLE = 14,
    MUSTER_DATA_LOSS = 15,
    MUSTER_UNAUTHENTICATED = 16,
};

/* A finer cause than the status. The list only grows, so expect values that you do not know. */
enum {
    MUSTER_REASON_NONE = 0,
    /* A node died or fell silent. */
    MUSTER_REASON_PEER_LOST = 1,
    /* Ranks disagree on a call, or a node with its job. */
    MUSTER_REASON_MISMATCH = 2,
    /* This node was given up for lost, or replaced. */
    MUSTER_REASON_EVICTED = 3,
    /* A needed member finished or freed the communicator. */
    MUSTER_REASON_PEER_FINISHED = 4,
    /* A node gave up, and said why. */
    MUSTER_REASON_PEER_ABORTED = 5,
    /* Two living ranks cannot talk to each other. */
    MUSTER_REASON_LINK_FAILED = 6,
    /* Forming, or a call, ran out of time. */
    MUSTER_REASON_TIMEOUT = 7,
    /* The `interrupted` callback asked for the wait to end. */
    MUSTER_REASON_INTERRUPTED = 8,
    /* The scheduler is unreachable, or forgot the job. */
    MUSTER_REASON_SCHEDULER_LOST = 9,
    /* The job or group has all of its members. */
    MUSTER_REASON_FULL = 10,
    /* The handle was inherited through fork(). */
    MUSTER_REASON_FORKED = 11,
    /* The job no longer needs this node. That is no failure. */
    MUSTER_REASON_REMOVED = 12,
    /* The scale-out that formed this world was undone. */
    MUSTER_REASON_ROLLED_BACK = 13,
    /* The federated iteration went on without this update. */
    MUSTER_REASON_LATE = 14,
    /* The federated instance has run all of its iterations, or spent its privacy budget. */
    MUSTER_REASON_FINISHED = 15,
    /* Going on might show the server this client's update. */
    MUSTER_REASON_UNTRUSTED = 16,
    /* A parameter server restarted from older weights. */
    MUSTER_REASON_STEPS_LOST = 17,
};

/* The details of a failure. The caller owns this and may pass NULL instead. It is written only when
 * a call fails. */
typedef struct muster_error {
    /* The status that the call returned. */
    muster_status status;
    /* A MUSTER_REASON_ value. */
    int32_t reason;
    /* The rank behind the failure, or -1. */
    int32_t rank;
    /* The system's error number, or 0. */
    int32_t os_errno;
    /* A description for people, as one line of UTF-8 without control characters. */
    char message[496];
} muster_error;

#endif
