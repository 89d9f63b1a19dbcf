#include "client/node/service_call.h"

#include <inttypes.h>

#include "client/node/change_window.h"
#include "client/node/node.h"
#include "client/node/scheduler_call.h"
#include "common/base/clock.h"
#include "common/base/text.h"

void service_call_init(struct service_call *call, muster_node *node, muster_error *error)
{
    *call = (struct service_call){.node = node,
                                  .arena = ARENA_INIT(4 * (size_t)LIMIT_TABLE_BYTES),
                                  .status = node_check_handle(node, error),
                                  .error = error};
    if (call->status != MUSTER_OK)
        return;
    text_append(call->request_id, sizeof call->request_id, "%" PRIu64,
                (uint64_t)++node->shared.request_count);
}

void service_call_check_name(struct service_call *call, const char *what, const char *name,
                             size_t limit_bytes)
{
    if (call->status == MUSTER_OK)
        call->status = name != NULL && name[0] != '\0'
                           ? text_check_name(what, name, limit_bytes, call->error)
                           : error_set(call->error, MUSTER_INVALID_ARGUMENT, "%s is empty", what);
}

ProtobufCBinaryData service_call_check_bytes(struct service_call *call, const char *what,
                                             const void *data, size_t size, size_t limit_bytes)
{
    if (call->status == MUSTER_OK && data == NULL && size > 0)
        call->status = error_set(call->error, MUSTER_INVALID_ARGUMENT, "%s is NULL", what);
    if (call->status == MUSTER_OK && size > limit_bytes)
        call->status = error_set(call->error, MUSTER_INVALID_ARGUMENT,
                                 "%s is %zu bytes long; the limit is %zu", what, size, limit_bytes);
    return (ProtobufCBinaryData){size, (uint8_t *)(data != NULL ? data : "")};
}

void service_call_check_timeout(struct service_call *call, int64_t timeout_ms)
{
    if (call->status == MUSTER_OK && (timeout_ms < 0 || timeout_ms > LIMIT_DURATION_MS))
        call->status = error_set(call->error, MUSTER_INVALID_ARGUMENT,
                                 "timeout_ms is %" PRId64 ": expected 0 to a year", timeout_ms);
}

char *service_call_lease(const struct service_call *call)
{
    return call->status == MUSTER_OK ? call->node->lease : "";
}

const void *service_call_make(struct service_call *call, const struct rpc_method *method,
                              const ProtobufCMessage *request, int64_t wait_ms)
{
    const void *response = NULL;
    if (call->status != MUSTER_OK)
        return NULL;
    if (call->node->control == NULL) {
        call->status = error_set(call->error, MUSTER_FAILED_PRECONDITION,
                                 "that needs a scheduler: set MUSTER_SCHEDULER, or start the "
                                 "program with `muster run -n 1`");
        return NULL;
    }
    const int64_t deadline_ms = wait_ms > 0 ? clock_now_ms() + wait_ms + ANSWER_SLACK_MS
                                            : node_scheduler_deadline_ms(call->node);
    call->status =
        node_call(call->node, method, request, deadline_ms, &call->arena, &response, call->error);
    return call->status == MUSTER_OK ? response : NULL;
}

const void *service_call_change(struct service_call *call, const struct rpc_method *method,
                                const ProtobufCMessage *request)
{
    if (call->status != MUSTER_OK || call->node->control == NULL)
        return service_call_make(call, method, request, 0);
    struct change_ticket ticket;
    call->status = change_window_enter(call->node, &ticket, call->error);
    const void *response = service_call_make(call, method, request, 0);
    change_window_leave(call->node, &ticket);
    return response;
}

muster_status service_call_fini(struct service_call *call, const char *action, const char *name)
{
    arena_fini(&call->arena);
    if (call->status == MUSTER_OK)
        return MUSTER_OK;
    return name != NULL ? error_wrap(call->error, call->status, "%s \"%.80s\"", action, name)
                        : error_wrap(call->error, call->status, "%s", action);
}
