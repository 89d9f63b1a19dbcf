/* The public calls for events. */
#include <assert.h>
#include <string.h>

#include "client/node/event_queue.h"
#include "client/node/node.h"
#include "client/node/service_call.h"
#include "common/base/clock.h"
#include "common/base/sized_struct.h"
#include "common/base/stopwatch.h"
#include "common/base/text.h"

static_assert((int)MUSTER_EVENT_USER == (int)MUSTER__V1__EVENT_TYPE__EVENT_TYPE_USER &&
                  (int)MUSTER_EVENT_DATA_BYTES == (int)LIMIT_EVENT_DATA_BYTES,
              "events pass through as they come");

static muster_status take(muster_node *node, int64_t timeout_ms, muster_event *out,
                          muster_error *error)
{
    if (event_queue_has_callback(node->events))
        return error_set(error, MUSTER_FAILED_PRECONDITION, "a callback takes the events");
    /* Programs poll with this call, so its timeout goes on running while only other nodes are
     * suspended. */
    struct stopwatch watch = stopwatch_start(clock_now_ns());
    int64_t left_ms = timeout_ms;
    muster_event event;
    while (
        !event_queue_take(node->events, clock_now_ms() + MIN(left_ms, INTERRUPT_POLL_MS), &event)) {
        left_ms = timeout_ms - stopwatch_read_ns(&watch, clock_now_ns(), false) / 1000000;
        if (left_ms <= 0)
            return error_blame(error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                               "none came in %s", text_duration(timeout_ms).text);
        if (node_check_interrupt(node, error) != MUSTER_OK)
            return MUSTER_CANCELLED;
    }
    result_give(out, &event, sizeof event);
    return MUSTER_OK;
}

muster_status muster_node_next_event(muster_node *node, int64_t timeout_ms, muster_event *out,
                                     muster_error *error)
{
    struct service_call call;
    service_call_init(&call, node, error);
    service_call_check_timeout(&call, timeout_ms);
    if (call.status == MUSTER_OK)
        call.status = RESULT_CHECK(out, muster_event, message, error);
    if (call.status == MUSTER_OK)
        call.status = take(node, timeout_ms, out, error);
    return service_call_fini(&call, "take an event", NULL);
}

int muster_node_event_fd(const muster_node *node)
{
    return node_check_handle(node, NULL) == MUSTER_OK ? event_queue_fd(node->events) : -1;
}

muster_status muster_node_on_event(muster_node *node, muster_event_callback *callback,
                                   void *context, muster_error *error)
{
    muster_status status = node_check_handle(node, error);
    if (status == MUSTER_OK && event_queue_is_callback_thread(node->events))
        status = error_set(error, MUSTER_FAILED_PRECONDITION, "the callback itself cannot do that");
    if (status == MUSTER_OK)
        status = event_queue_set_callback(node->events, callback, context, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "set the event callback");
}

static void send_alone(muster_node *node, int32_t code, ProtobufCBinaryData data)
{
    muster_event event = {.size = sizeof event,
                          .sequence = ++node->shared.own_event_count,
                          .type = MUSTER_EVENT_USER,
                          .workers = 1,
                          .code = code,
                          .data_bytes = (uint32_t)data.len};
    memcpy(event.data, data.data, data.len);
    TEXT_COPY(event.node_id, node->id);
    text_append(event.message, sizeof event.message, "rank 0 (node %s) sent event %d", node->id,
                code);
    event_queue_add(node->events, &event);
}

muster_status muster_node_send_event(muster_node *node, int32_t code, const void *data,
                                     size_t bytes, muster_error *error)
{
    struct service_call call;
    service_call_init(&call, node, error);
    Muster__V1__SendEventRequest request = MUSTER__V1__SEND_EVENT_REQUEST__INIT;
    request.lease = service_call_lease(&call);
    request.code = code;
    request.data = service_call_check_bytes(&call, "the data", data, bytes, LIMIT_EVENT_DATA_BYTES);
    request.request_id = call.request_id;
    if (call.status == MUSTER_OK && node->control == NULL)
        send_alone(node, code, request.data);
    else
        service_call_change(&call, &method_send_event, &request.base);
    return service_call_fini(&call, "send an event", NULL);
}
