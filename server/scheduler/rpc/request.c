#include "server/scheduler/rpc/request.h"

#include <string.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/base/parse.h"
#include "common/rpc/message.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/core/waiter.h"

int64_t service_now_ms(const struct service *service)
{
    return clock_now_ms() + service->calendar_offset_ms;
}

struct scheduler *service_scheduler(struct service *service)
{
    const int64_t queued_ms =
        service->server != NULL ? rpc_server_queued_since_ms(service->server) : 0;
    scheduler_note_queue(service->scheduler,
                         queued_ms != 0 ? queued_ms + service->calendar_offset_ms : 0);
    scheduler_advance(service->scheduler, service_now_ms(service));
    return service->scheduler;
}

void service_reply(struct rpc_call *call, const ProtobufCMessage *response,
                   const muster_error *error, muster_status status)
{
    if (status == MUSTER_OK)
        rpc_call_reply(call, response);
    else
        rpc_call_finish(call, error);
}

struct node *service_find_node(struct service *service, struct rpc_call *call, const char *lease)
{
    struct node *node;
    muster_error error;
    if (scheduler_renew_lease(service_scheduler(service), lease, rpc_call_identity(call), &node,
                              &error) == MUSTER_OK)
        return node;
    rpc_call_finish(call, &error);
    return NULL;
}

int64_t service_max_wait_ms(const struct rpc_call *call)
{
    if (rpc_call_deadline_ms(call) == DEADLINE_NEVER)
        return LIMIT_DURATION_MS;
    const int64_t left_ms = MAX(rpc_call_deadline_ms(call) - clock_now_ms(), 0);
    return left_ms - MIN(left_ms / 10, 500);
}

static void on_waiter_cancelled(void *context UNUSED, void *waiter)
{
    scheduler_withdraw(waiter);
}

void service_refuse_or_wait(struct rpc_call *call, muster_status status, struct waiter *waiter,
                            const muster_error *error)
{
    static const struct rpc_observer observer = {.cancelled = on_waiter_cancelled};
    if (status != MUSTER_OK)
        rpc_call_finish(call, error);
    else if (waiter != NULL)
        rpc_call_observe(call, &observer, waiter);
}

uint64_t service_digest(const char *request_id, const ProtobufCMessage *request)
{
    const char *type = request->descriptor->name;
    struct buffer bytes = {0};
    const uint64_t digest = request_id[0] != '\0' && message_encode(request, &bytes)
                                ? hash_bytes(hash_bytes(HASH_START, type, strlen(type)),
                                             buffer_data(&bytes), buffer_size(&bytes))
                                : 0;
    buffer_fini(&bytes);
    return digest;
}

bool service_find_requester(struct service *service, struct rpc_call *call, const char *lease,
                            const char *request_id, const ProtobufCMessage *request,
                            struct requester *out)
{
    struct node *node = service_find_node(service, call, lease);
    if (node != NULL)
        *out = (struct requester){
            .run = node->run,
            .node = node,
            .request_id = request_id,
            .max_wait_ms = service_max_wait_ms(call),
            .digest = service_digest(request_id, request),
        };
    return node != NULL;
}

bool service_read_page_token(struct rpc_call *call, const char *token, int64_t *first)
{
    *first = 0;
    if (token[0] == '\0' || parse_integer(token, 0, INT64_MAX / 2, first, NULL) == MUSTER_OK)
        return true;
    muster_error error;
    error_set(&error, MUSTER_INVALID_ARGUMENT, "pageToken is \"%.40s\", which no response gave",
              token);
    rpc_call_finish(call, &error);
    return false;
}

struct run *service_find_run(struct service *service, struct rpc_call *call, const char *job,
                             const char *run_id)
{
    struct run *run;
    muster_error error;
    if (scheduler_find_run(service_scheduler(service), rpc_call_identity(call), job, run_id, &run,
                           &error) == MUSTER_OK)
        return run;
    rpc_call_finish(call, &error);
    return NULL;
}
