/* The scheduler's plain values. The enums have the protocol's numbers. */
#pragma once

#include "common/base/error.h"
#include "common/base/limits.h"

enum role {
    ROLE_WORKER = 1,
    ROLE_SERVER,
    ROLE_END
};
enum failure_policy {
    POLICY_ABORT = 1,
    POLICY_WAIT,
    POLICY_SHRINK
};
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
    NODE_WAITING = 1,
    NODE_ACTIVE,
    NODE_FINISHED,
    NODE_LOST,
    NODE_SPARE,
    NODE_LEAVING,
    NODE_REMOVED
};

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

/* In a request, 0 is unstated; for a setting where that is a real value, this is. */
#define UNSTATED INT64_MIN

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

/* There is none while its status is MUSTER_OK. */
struct cause {
    muster_error error;
    name_text node_id;
};
