/* Our services' methods, for the daemons that serve them and the clients that call them. */
#pragma once

#include "common/base/error.h"
#include "common/rpc/method.h"
#include "muster/v1/admin.pb-c.h"
#include "muster/v1/key_value.pb-c.h"
#include "muster/v1/scheduler.pb-c.h"

enum {
    SCHEDULER_PORT = 7470
};

#define WORLD_KEY "world"
#define FEATURE_PROBE "probe"
#define FEATURE_PEER_SIGNAL "peer-signal"
#define FEATURE_LONG_TRANSFERS "long-transfers"

extern const struct rpc_method method_register;
extern const struct rpc_method method_heartbeat;
extern const struct rpc_method method_complete_group;
extern const struct rpc_method method_complete_instance;
extern const struct rpc_method method_list_members;
extern const struct rpc_method method_leave_group;
extern const struct rpc_method method_finish;
extern const struct rpc_method method_watch_events;
extern const struct rpc_method method_abort;
extern const struct rpc_method method_fail;
extern const struct rpc_method method_report_refusal;
extern const struct rpc_method method_signal_peer;
extern const struct rpc_method method_describe_scheduler;
extern const struct rpc_method method_list_nodes;
extern const struct rpc_method method_launch;
extern const struct rpc_method method_report_processes;
extern const struct rpc_method method_report_done;
extern const struct rpc_method method_leave;
extern const struct rpc_method method_send_event;
extern const struct rpc_method method_log;
extern const struct rpc_method method_barrier;
extern const struct rpc_method method_register_route;
extern const struct rpc_method method_lookup_route;
extern const struct rpc_method method_delete_route;
extern const struct rpc_method method_set_value;
extern const struct rpc_method method_get_value;
extern const struct rpc_method method_wait_value;
extern const struct rpc_method method_add_value;
extern const struct rpc_method method_append_value;
extern const struct rpc_method method_compare_and_set;
extern const struct rpc_method method_delete_value;
extern const struct rpc_method method_list_keys;
extern const struct rpc_method method_list_jobs;
extern const struct rpc_method method_get_job;
extern const struct rpc_method method_abort_job;
extern const struct rpc_method method_evict_node;
extern const struct rpc_method method_scale_job;
extern const struct rpc_method method_cancel_scaling;
extern const struct rpc_method method_list_events;
extern const struct rpc_method method_list_logs;
extern const struct rpc_method method_list_routes;

/* Turns a Cause into an error. The status is always a failure, whatever code the cause carries. */
muster_status error_of_cause(muster_error *error, const Muster__V1__Cause *cause);

static inline bool job_has_ended(Muster__V1__JobState state)
{
    return state == MUSTER__V1__JOB_STATE__JOB_STATE_FINISHED ||
           state == MUSTER__V1__JOB_STATE__JOB_STATE_FAILED;
}
