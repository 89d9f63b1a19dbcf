#include "server/scheduler/rpc/admin_calls.h"

#include "common/base/error.h"
#include "common/protocol/scheduler/methods.h"
#include "server/scheduler/core/membership/abort.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/scale_request.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/rpc/operator_log.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/views.h"

#define AUDIT(...)                                                                                 \
    service_audit(context, call, run, status != MUSTER_OK ? &error : NULL, __VA_ARGS__)

void handle_abort_job(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__AbortJobRequest *request = (const void *)message;
    Muster__V1__AbortJobResponse response = MUSTER__V1__ABORT_JOB_RESPONSE__INIT;
    struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run == NULL)
        return;
    muster_error error;
    Muster__V1__Cause cause;
    const muster_status status = scheduler_abort_job(run, request->reason, &error);
    AUDIT("AbortJob");
    response.first_cause = view_cause(&run->causes.first, &cause);
    service_reply(call, &response.base, &error, status);
}

void handle_evict_node(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__EvictNodeRequest *request = (const void *)message;
    Muster__V1__EvictNodeResponse response = MUSTER__V1__EVICT_NODE_RESPONSE__INIT;
    struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run == NULL)
        return;
    muster_error error;
    struct job_view view;
    const muster_status status = scheduler_evict(run, request->node_id, request->reason, &error);
    AUDIT("EvictNode of %.128s", request->node_id);
    response.job = view_job_summary(run, &view);
    service_reply(call, &response.base, &error, status);
}

void handle_scale_job(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ScaleJobRequest *request = (const void *)message;
    Muster__V1__ScaleJobResponse response = MUSTER__V1__SCALE_JOB_RESPONSE__INIT;
    struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run == NULL)
        return;
    const struct scale_request scale = {
        .sizes = {[ROLE_WORKER] = request->stated_workers_case != 0 ? request->workers : UNSTATED,
                  [ROLE_SERVER] = request->stated_servers_case != 0 ? request->servers : UNSTATED},
        .node_ids = (const char *const *)request->remove_node_ids,
        .node_count = request->n_remove_node_ids,
        .timeout_ms = request->timeout_ms,
    };
    muster_error error;
    struct job_view view;
    const muster_status status = scheduler_scale(run, &scale, &response.sequence, &error);
    AUDIT("ScaleJob");
    response.job = view_job_summary(run, &view);
    service_reply(call, &response.base, &error, status);
}

void handle_cancel_scaling(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__CancelScalingRequest *request = (const void *)message;
    Muster__V1__CancelScalingResponse response = MUSTER__V1__CANCEL_SCALING_RESPONSE__INIT;
    struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run == NULL)
        return;
    muster_error error;
    struct job_view view;
    const muster_status status = scheduler_cancel_scaling(run, &error);
    AUDIT("CancelScaling");
    response.job = view_job_summary(run, &view);
    service_reply(call, &response.base, &error, status);
}
