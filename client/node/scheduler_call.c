#include "client/node/scheduler_call.h"

#include "client/node/control.h"
#include "client/node/node.h"
#include "client/node/node_clock.h"
#include "common/base/clock.h"
#include "common/base/stopwatch.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/net/backoff.h"

/* A remaining time below this is only rounding, and counts as a timeout that has run out. */
enum {
    NEGLIGIBLE_MS = 20
};

/* The time that is left of a wait, not counting the time in which the job is suspended. */
struct countdown {
    struct stopwatch watch;
    int64_t timeout_ms; /* This may be DEADLINE_NEVER. */
};

struct scheduler_call {
    muster_node *node;
    const struct rpc_method *method;
    const ProtobufCMessage *request;
    struct countdown countdown;
    int64_t deadline_ms; /* The deadline of the current attempt. */
    struct arena *arena;
    const atomic_bool *unless;
    struct rpc_request *pending;
    const void *response;
    muster_error error;
    atomic_bool is_done;
};

static struct countdown countdown_start(int64_t deadline_ms)
{
    const int64_t now_ns = clock_now_ns();
    return (struct countdown){
        .watch = stopwatch_start(now_ns),
        .timeout_ms = deadline_ms != DEADLINE_NEVER ? deadline_ms - now_ns / 1000000 : deadline_ms};
}

static int64_t countdown_left_ms(const muster_node *node, struct countdown *countdown)
{
    return countdown->timeout_ms != DEADLINE_NEVER
               ? countdown->timeout_ms - node_stopwatch_ms(node, &countdown->watch)
               : DEADLINE_NEVER;
}

/* Waits for the flag, for at most `most_ms` and at most INTERRUPT_POLL_MS. Fails if the wait should
 * end early. */
static muster_status poll_flag(muster_node *node, const atomic_bool *flag, int64_t most_ms,
                               muster_error *error)
{
    if (node->shared.has_failed)
        return error_copy(error, &node->shared.failure);
    if (node->shared.is_scheduler_lost)
        return error_blame(
            error, MUSTER_UNAVAILABLE, MUSTER_REASON_SCHEDULER_LOST, -1,
            "the scheduler at %s has not answered for over %s",
            settings_text(&node->settings, SETTING_SCHEDULER),
            text_duration(settings_number(&node->settings, SETTING_SCHEDULER_TIMEOUT)).text);
    control_await(node->control, flag, &node->shared.has_failed,
                  clock_now_ms() + MIN(most_ms, INTERRUPT_POLL_MS));
    /* Until the heartbeats begin, nothing else keeps the node's clock going. */
    node_clock_ms(node);
    if (*flag)
        return MUSTER_OK;
    return node->shared.is_closing ? error_set(error, MUSTER_CANCELLED, "the node is being freed")
                                   : node_check_interrupt(node, error);
}

muster_status node_await(muster_node *node, const atomic_bool *flag, int64_t deadline_ms,
                         muster_error *error)
{
    struct countdown countdown = countdown_start(deadline_ms);
    muster_status status = MUSTER_OK;
    for (int64_t left_ms;
         status == MUSTER_OK && !*flag && (left_ms = countdown_left_ms(node, &countdown)) > 0;)
        status = poll_flag(node, flag, left_ms, error);
    return status;
}

static void on_response(void *context, const ProtobufCMessage *response)
{
    struct scheduler_call *call = context;
    call->response = response;
}

static void on_done(void *context, const muster_error *error)
{
    struct scheduler_call *call = context;
    call->pending = NULL;
    if (error != NULL)
        call->error = *error;
    control_raise(call->node->control, &call->is_done);
}

static void start(void *context)
{
    struct scheduler_call *call = context;
    const struct rpc_request_options options = {
        .deadline_ms = call->deadline_ms,
        .arena = call->arena,
        .received = on_response,
        .done = on_done,
        .context = call,
    };
    call->pending =
        rpc_request_start(call->node->loop.channel, call->method, call->request, &options);
    if (call->pending == NULL) {
        error_no_memory(&call->error);
        on_done(call, NULL);
    }
}

static void cancel(void *context)
{
    const struct scheduler_call *call = context;
    rpc_request_cancel(call->pending);
}

static muster_status attempt(struct scheduler_call *call, muster_error *error)
{
    muster_node *node = call->node;
    /* While the job is suspended, the remaining time does not shrink. If it is short, lengthen this
     * attempt, or the retries would spin. */
    const int64_t left_ms = countdown_left_ms(node, &call->countdown);
    const int64_t wait_ms = node->shared.is_job_suspended ? MAX(left_ms, ANSWER_SLACK_MS) : left_ms;
    call->deadline_ms = wait_ms != DEADLINE_NEVER ? clock_now_ms() + wait_ms : wait_ms;
    call->is_done = false;
    call->error.status = MUSTER_OK;
    control_run(node->control, start, call);
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !call->is_done) {
        status = call->unless != NULL && *call->unless
                     ? error_set(error, MUSTER_ABORTED, "the wait was given up")
                     : poll_flag(node, &call->is_done, INTERRUPT_POLL_MS, error);
        countdown_left_ms(node, &call->countdown);
    }
    if (status != MUSTER_OK) {
        control_run(call->node->control, cancel, call);
        return status;
    }
    return call->error.status != MUSTER_OK ? error_copy(error, &call->error) : MUSTER_OK;
}

/* Whether an attempt hit its RPC deadline although the call has time left. That happens because the
 * RPC's deadline keeps running during a suspension. A timeout that the scheduler itself reports has
 * a reason, and already leaves the suspension out. */
static bool was_cut_short(struct scheduler_call *call, const muster_error *error)
{
    return error->status == MUSTER_DEADLINE_EXCEEDED && error->reason == MUSTER_REASON_NONE &&
           countdown_left_ms(call->node, &call->countdown) > NEGLIGIBLE_MS;
}

/* Pauses before a retry. The pause is real time, but it ends with the call's own timeout. */
static muster_status pause_before_retry(struct scheduler_call *call, int64_t pause_ms,
                                        muster_error *error)
{
    static const atomic_bool never;
    const int64_t end_ms = clock_now_ms() + pause_ms;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK) {
        const int64_t call_left_ms = countdown_left_ms(call->node, &call->countdown);
        const int64_t pause_left_ms = end_ms - clock_now_ms();
        if (call_left_ms <= 0 || pause_left_ms <= 0)
            break;
        status = poll_flag(call->node, &never, MIN(call_left_ms, pause_left_ms), error);
    }
    return status;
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
    struct scheduler_call call = {.node = node,
                                  .method = method,
                                  .request = request,
                                  .countdown = countdown_start(deadline_ms),
                                  .arena = arena,
                                  .unless = unless};
    struct backoff backoff = {0};
    muster_error latest;
    muster_status status;
    while ((status = attempt(&call, &latest)) != MUSTER_OK && !node->shared.has_failed) {
        if (was_cut_short(&call, &latest))
            continue;
        if (status != MUSTER_UNAVAILABLE || latest.reason == MUSTER_REASON_SCHEDULER_LOST)
            break;
        /* Only Register can be told by the scheduler to try later, so only it backs off here. For
         * the others, the channel spaces out the attempts to connect. */
        status = pause_before_retry(
            &call, method == &method_register ? backoff_next_ms(&backoff) : BACKOFF_FIRST_MS,
            error);
        if (status != MUSTER_OK)
            return status;
        if (countdown_left_ms(node, &call.countdown) <= 0) {
            status = latest.status = MUSTER_DEADLINE_EXCEEDED;
            break;
        }
    }
    if (status == MUSTER_DEADLINE_EXCEEDED && latest.reason == MUSTER_REASON_NONE)
        latest.reason = MUSTER_REASON_TIMEOUT;
    if (status != MUSTER_OK)
        return error_copy(error, &latest);
    if (response != NULL)
        *response = call.response;
    return MUSTER_OK;
}

static void ignore_outcome(void *context UNUSED, const muster_error *error UNUSED)
{
}

void node_send_once(muster_node *node, const struct rpc_method *method,
                    const ProtobufCMessage *request)
{
    const struct rpc_request_options options = {.deadline_ms = clock_now_ms() + LIMIT_HANDSHAKE_MS,
                                                .done = ignore_outcome};
    if (node->loop.channel != NULL)
        rpc_request_start(node->loop.channel, method, request, &options);
}
