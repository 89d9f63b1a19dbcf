#include "server/scheduler/rpc/job_calls.h"

#include "common/base/error.h"
#include "common/base/macros.h"
#include "common/protocol/scheduler/methods.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/services/barrier_wait.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/services/log_lines.h"
#include "server/scheduler/core/services/routes.h"
#include "server/scheduler/rpc/request.h"

#define FIND_REQUESTER(request_id)                                                                 \
    service_find_requester(context, call, request->lease, request_id, message, &requester)

void handle_send_event(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__SendEventRequest *request = (const void *)message;
    Muster__V1__SendEventResponse response = MUSTER__V1__SEND_EVENT_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    int64_t sequence = 0;
    if (!FIND_REQUESTER(request->request_id))
        return;
    const muster_status status =
        scheduler_send_event(&requester, request->code, bytes_of(request->data), &sequence, &error);
    response.sequence = (uint64_t)sequence;
    service_reply(call, &response.base, &error, status);
}

void handle_log(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__LogRequest *request = (const void *)message;
    const Muster__V1__LogResponse response = MUSTER__V1__LOG_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    if (FIND_REQUESTER(request->request_id))
        service_reply(call, &response.base, &error,
                      scheduler_log(&requester, request->message, &error));
}

void handle_barrier(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__BarrierRequest *request = (const void *)message;
    struct requester requester;
    struct waiter *waiter;
    muster_error error;
    if (!FIND_REQUESTER(request->request_id))
        return;
    const muster_status status = scheduler_barrier(&requester, request->name, request->size,
                                                   request->timeout_ms, call, &waiter, &error);
    service_refuse_or_wait(call, status, waiter, &error);
}

void answer_passed(void *context UNUSED, void *caller)
{
    const Muster__V1__BarrierResponse response = MUSTER__V1__BARRIER_RESPONSE__INIT;
    rpc_call_reply(caller, &response.base);
}

void handle_register_route(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__RegisterRouteRequest *request = (const void *)message;
    const Muster__V1__RegisterRouteResponse response = MUSTER__V1__REGISTER_ROUTE_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    if (FIND_REQUESTER(request->request_id))
        service_reply(
            call, &response.base, &error,
            scheduler_register_route(&requester, request->name, request->address, &error));
}

void handle_lookup_route(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__LookupRouteRequest *request = (const void *)message;
    struct requester requester;
    struct waiter *waiter;
    muster_error error;
    if (!FIND_REQUESTER(""))
        return;
    const muster_status status = scheduler_lookup_route(&requester, request->name,
                                                        request->timeout_ms, call, &waiter, &error);
    service_refuse_or_wait(call, status, waiter, &error);
}

void handle_delete_route(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__DeleteRouteRequest *request = (const void *)message;
    Muster__V1__DeleteRouteResponse response = MUSTER__V1__DELETE_ROUTE_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    int64_t was_present = 0;
    if (!FIND_REQUESTER(request->request_id))
        return;
    const muster_status status =
        scheduler_delete_route(&requester, request->name, &was_present, &error);
    response.was_present = was_present != 0;
    service_reply(call, &response.base, &error, status);
}
