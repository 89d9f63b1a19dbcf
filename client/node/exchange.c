/* Calls to the scheduler from the threads of the host program. */
#include "client/node/node.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/backoff.h"

struct exchange {
    muster_node *node;
    const struct rpc_method *method;
    const ProtobufCMessage *request;
    int64_t deadline_ms;
    struct arena *arena;
    const atomic_bool *unless;
    struct rpc_request *pending;
    const void *response;
    muster_error error;
    atomic_bool is_done;
};

muster_status node_await(muster_node *node, const atomic_bool *flag, int64_t deadline_ms,
                         muster_error *error)
{
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !*flag && clock_now_ms() < deadline_ms) {
        if (node->has_failed)
            return error_copy(error, &node->failure);
        if (node->is_scheduler_lost)
            return error_blame(
                error, MUSTER_UNAVAILABLE, MUSTER_REASON_SCHEDULER_LOST, -1,
                "the scheduler at %s has not answered for over %s",
                settings_text(&node->settings, SETTING_SCHEDULER),
                text_duration(settings_number(&node->settings, SETTING_SCHEDULER_TIMEOUT)).text);
        const int64_t poll_ms = clock_now_ms() + INTERRUPT_POLL_MS;
        control_await(node->control, flag, &node->has_failed, MIN(deadline_ms, poll_ms));
        if (!*flag)
            status = node->is_closing
                         ? error_set(error, MUSTER_CANCELLED, "the node is being freed")
                         : node_check_interrupt(node, error);
    }
    return status;
}

static void on_response(void *context, const ProtobufCMessage *response)
{
    struct exchange *exchange = context;
    exchange->response = response;
}

static void on_done(void *context, const muster_error *error)
{
    struct exchange *exchange = context;
    exchange->pending = NULL;
    if (error != NULL)
        exchange->error = *error;
    control_raise(exchange->node->control, &exchange->is_done);
}

static void start(void *context)
{
    struct exchange *exchange = context;
    const struct rpc_request_options options = {
        .deadline_ms = exchange->deadline_ms,
        .arena = exchange->arena,
        .received = on_response,
        .done = on_done,
        .context = exchange,
    };
    exchange->pending =
        rpc_request_start(exchange->node->channel, exchange->method, exchange->request, &options);
    if (exchange->pending == NULL) {
        error_no_memory(&exchange->error);
        on_done(exchange, NULL);
    }
}

static void cancel(void *context)
{
    const struct exchange *exchange = context;
    rpc_request_cancel(exchange->pending);
}

static muster_status attempt(struct exchange *exchange, muster_error *error)
{
    exchange->is_done = false;
    exchange->error.status = MUSTER_OK;
    control_run(exchange->node->control, start, exchange);
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !exchange->is_done) {
        status = exchange->unless != NULL && *exchange->unless
                     ? error_set(error, MUSTER_ABORTED, "the wait was given up")
                     : node_await(exchange->node, &exchange->is_done,
                                  clock_now_ms() + INTERRUPT_POLL_MS, error);
    }
    if (status != MUSTER_OK) {
        control_run(exchange->node->control, cancel, exchange);
        return status;
    }
    return exchange->error.status != MUSTER_OK ? error_copy(error, &exchange->error) : MUSTER_OK;
}

muster_status node_call(muster_node *node, const struct rpc_method *method,
                        const ProtobufCMessage *request, int64_t deadline_ms, struct arena *arena,
                        const void **response, muster_error *error)
{
    return node_call_unless(node, NULL, method, request, deadline_ms, arena, response, error);
}

muster_status node_call_unless(muster_node *node, const atomic_bool *unless,
                               const struct rpc_method *method, const ProtobufCMessage *request,
                               int64_t deadline_ms, struct arena *arena, const void **response,
                               muster_error *error)
{
    static const atomic_bool never;
    struct exchange exchange = {node, method, request, deadline_ms, arena, unless};
    struct backoff backoff = {0};
    muster_error latest;
    muster_status status;
    while ((status = attempt(&exchange, &latest)) == MUSTER_UNAVAILABLE && !node->has_failed &&
           latest.reason != MUSTER_REASON_SCHEDULER_LOST) {
        /* Only Register is told to wait. Otherwise the channel spaces out the attempts to connect,
         * and a retry must not fall so far behind other threads' calls that its receipt is gone. */
        const int64_t retry_ms =
            clock_now_ms() +
            (method == &method_register ? backoff_next_ms(&backoff) : BACKOFF_FIRST_MS);
        status = node_await(node, &never, MIN(retry_ms, deadline_ms), error);
        if (status != MUSTER_OK)
            return status;
        if (retry_ms >= deadline_ms) {
            status = latest.status = MUSTER_DEADLINE_EXCEEDED;
            break;
        }
    }
    if (status == MUSTER_DEADLINE_EXCEEDED && latest.reason == MUSTER_REASON_NONE)
        latest.reason = MUSTER_REASON_TIMEOUT;
    if (status != MUSTER_OK)
        return error_copy(error, &latest);
    if (response != NULL)
        *response = exchange.response;
    return MUSTER_OK;
}

static void ignore_outcome(void *context UNUSED, const muster_error *error UNUSED)
{
}

void node_tell(muster_node *node, const struct rpc_method *method, const ProtobufCMessage *request)
{
    const struct rpc_request_options options = {.deadline_ms = clock_now_ms() + LIMIT_HANDSHAKE_MS,
                                                .done = ignore_outcome};
    if (node->channel != NULL)
        rpc_request_start(node->channel, method, request, &options);
}
