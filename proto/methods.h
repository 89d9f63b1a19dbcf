/* Our services' methods, for the daemons that serve them and the clients that call them. */
#pragma once

#include "common/base/error.h"
#include "common/rpc/method.h"
#include "muster/v1/admin.pb-c.h"
#include "muster/v1/scheduler.pb-c.h"

enum {
    SCHEDULER_PORT = 7470
};

#define WORLD_KEY "world"
#define FEATURE_PROBE "probe"

extern const struct rpc_method method_register;
extern const struct rpc_method method_heartbeat;
extern const struct rpc_method method_complete_group;
extern const struct rpc_method method_complete_instance;
extern const struct rpc_method method_list_members;
extern const struct rpc_method method_leave_group;
extern const struct rpc_method method_finish;
extern const struct rpc_method method_watch_events;
extern const struct rpc_method method_abort;
extern const struct rpc_method method_report_refusal;
extern const struct rpc_method method_list_nodes;
extern const struct rpc_method method_list_jobs;
extern const struct rpc_method method_get_job;

/* Always a failure, whatever code the cause carries. */
muster_status error_of_cause(muster_error *error, const Muster__V1__Cause *cause);
