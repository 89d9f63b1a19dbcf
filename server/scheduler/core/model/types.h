/* The scheduler's enums and small value types. The enums have the same numbers as those of the
 * protocol, so the RPC layer converts them with a cast. */
#pragma once

#include "common/base/error.h"
#include "common/base/limits.h"

enum role {
    ROLE_WORKER = 1,
    ROLE_SERVER,
    ROLE_END
};
/* What a job does when it loses a node: fail, wait for a replacement, or go on with fewer. */
enum failure_policy {
    POLICY_ABORT = 1,
    POLICY_WAIT,
    POLICY_SHRINK
};
/* How nodes are sorted when ranks are first given. */
enum order {
    ORDER_LOCALITY = 1,
    ORDER_ID
};
enum transport {
    TRANSPORT_AUTO = 1,
    TRANSPORT_TLS,
    TRANSPORT_PLAINTEXT
};
enum run_state {
    RUN_FORMING = 1,
    RUN_READY,
    RUN_FINISHED,
    RUN_FAILED,
    RUN_DEGRADED,
    RUN_SCALING_OUT,
    RUN_SCALING_IN,
    RUN_ROLLING_BACK,
    RUN_STATE_END
};
enum node_state {
    NODE_WAITING = 1, /* It has a slot in a run that is still forming, but no rank yet. */
    NODE_ACTIVE,      /* It has a rank. */
    NODE_FINISHED,
    NODE_LOST,    /* It failed, fell silent or was evicted. */
    NODE_SPARE,   /* It waits for a rank to come free. */
    NODE_LEAVING, /* A scale-in took its rank, and it will go at its next step boundary. */
    NODE_REMOVED  /* It left without a failure. */
};

/* What a node says about whether its peers can dial it. */
enum inbound {
    INBOUND_UNSTATED,
    INBOUND_PROMISED,
    INBOUND_NONE
};

enum event_type {
    EVENT_JOB_READY = 1,
    EVENT_NODE_LOST,
    EVENT_GROUP_FAILED,
    EVENT_WORKERS_FINISHED,
    EVENT_JOB_FINISHED,
    EVENT_JOB_FAILED,
    EVENT_PROBE,
    EVENT_NODE_LEFT,
    EVENT_SCALING_STARTED,
    EVENT_RESIZE_DUE,
    EVENT_SCALING_DONE,
    EVENT_SCALING_ROLLED_BACK,
    EVENT_USER,
    EVENT_PEER_SIGNAL,
    EVENT_TYPE_END
};

typedef char name_text[LIMIT_NAME_BYTES + 1];

/* A request leaves a setting unstated by giving 0, or UNSTATED where 0 is a real value. */
#define UNSTATED INT64_MIN

/* Bytes that belong to someone else. */
struct byte_string {
    const uint8_t *data;
    size_t size;
};

/* A sentence for people to read. */
struct description {
    char text[400];
};

/* The settings on which all nodes of a run must agree. */
struct job_settings {
    int64_t workers;
    int64_t servers;
    int64_t on_failure;
    int64_t order;
    int64_t transport;
    int64_t node_timeout_ms;
    int64_t min_workers;
    int64_t settle_time_ms;
};

/* A failure, and the node that is blamed for it. The status is MUSTER_OK if nothing has failed. */
struct cause {
    muster_error error;
    name_text node_id;
};
