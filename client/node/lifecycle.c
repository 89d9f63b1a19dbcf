#include "client/node/lifecycle.h"

#include <errno.h>
#include <stdlib.h>

#include "client/endpoint/scheduler_endpoint.h"
#include "client/node/control.h"
#include "client/node/event_queue.h"
#include "client/node/group_observer.h"
#include "client/node/join.h"
#include "client/node/node.h"
#include "client/node/node_clock.h"
#include "client/node/options.h"
#include "client/node/retry_queue.h"
#include "client/node/scheduler_call.h"
#include "client/node/session_setup.h"
#include "common/base/arena.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/base/thread_pool.h"
#include "common/config/settings.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"
#include "common/rpc/message.h"
#include "common/tensor/kernel.h"

/* Sets up a node that has no scheduler. It refuses settings that imply other nodes, because
 * training alone by accident, once on every host, would be worse than not starting. */
static muster_status start_alone(muster_node *node, muster_error *error)
{
    const struct settings *settings = &node->settings;
    const int64_t most[SETTING_COUNT] = {
        [SETTING_WORKERS] = 1, [SETTING_ROLE] = MUSTER_ROLE_WORKER};
    static const enum setting multi_node_settings[] = {SETTING_WORKERS, SETTING_SERVERS,
                                                       SETTING_RANK, SETTING_ROLE};
    for (size_t i = 0; i < COUNT_OF(multi_node_settings); i++) {
        const struct setting_value *value = &settings->values[multi_node_settings[i]];
        if (value->number > most[multi_node_settings[i]])
            return error_set(
                error, MUSTER_INVALID_ARGUMENT,
                "%s is \"%s\", but there is no scheduler to find other nodes with: set "
                "MUSTER_SCHEDULER, or start the job with `muster run`",
                value->origin, value->text);
    }
    TEXT_COPY(node->id, settings_has(settings, SETTING_NODE_ID)
                            ? settings_text(settings, SETTING_NODE_ID)
                            : "alone");
    return MUSTER_OK;
}

muster_status node_open(const muster_node_options *stated, const struct peer_port_ops *port_ops,
                        muster_node **out, muster_error *error)
{
    if (out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "muster_node_join: out is NULL");
    *out = NULL;
    muster_node_options options;
    muster_status status =
        options_copy(&options, sizeof options, stated, "muster_node_options", error);
    if (status != MUSTER_OK)
        return status;
    muster_node *node = calloc(1, sizeof *node);
    if (node == NULL)
        return error_no_memory(error);

    node->shared.references = 1;
    node_clock_init(node);
    pthread_mutex_init(&node->attachment.mutex, NULL);
    pthread_mutex_init(&node->changes.mutex, NULL);
    node->shared.is_drained = true;
    node->port_ops = port_ops;
    node->fork_count = descriptor_fork_count();
    node->kernels = kernels_best();
    node->interrupted = options.interrupted;
    node->interrupted_context = options.interrupted_context;
    node->events = event_queue_new();
    status = node->events != NULL
                 ? options_resolve(&options, &node->settings, error)
                 : error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "make an eventfd");
    if (status == MUSTER_OK && (node->stripe_pool = thread_pool_new()) == NULL)
        status = error_no_memory(error);
    TEXT_COPY(node->locality, settings_has(&node->settings, SETTING_LOCALITY)
                                  ? settings_text(&node->settings, SETTING_LOCALITY)
                                  : own_host_name().text);
    if (status == MUSTER_OK)
        status = settings_has(&node->settings, SETTING_SCHEDULER) ? node_join_scheduler(node, error)
                                                                  : start_alone(node, error);
    if (status == MUSTER_OK)
        *out = node;
    else
        muster_node_free(node);
    return status;
}

static void shut_down_groups(muster_node *node, const char *why)
{
    LIST_EACH (struct group_observer, observer, &node->loop.observers, in_node)
        observer->ops->on_shut_down(observer, why);
}

static void begin_finishing(void *context)
{
    muster_node *node = context;
    LIST_EACH (struct group_observer, observer, &node->loop.observers, in_node)
        observer->ops->on_finish(observer);
    shut_down_groups(node, "this node has finished");
}

static void end_session(void *context)
{
    muster_node *node = context;
    session_free(node->loop.session);
    node->loop.session = NULL;
}

muster_status node_leave(muster_node *node, muster_error *error)
{
    Muster__V1__LeaveRequest request = MUSTER__V1__LEAVE_REQUEST__INIT;
    request.lease = node->lease;
    const muster_status status =
        node->control != NULL && !node->shared.is_removed
            ? node_call(node, &method_leave, &request.base, node_scheduler_deadline_ms(node), NULL,
                        NULL, error)
            : MUSTER_OK;
    if (node->shared.is_removed)
        return error_copy(error, &node->shared.removal);
    return status != MUSTER_OK
               ? status
               : error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_REMOVED, -1,
                             "node %s was removed from job \"%s\": it asked to leave", node->id,
                             node->job);
}

static muster_status report_finish(muster_node *node, muster_error *error)
{
    Muster__V1__FinishRequest request = MUSTER__V1__FINISH_REQUEST__INIT;
    request.lease = node->lease;
    request.stated_timeout_case = MUSTER__V1__FINISH_REQUEST__STATED_TIMEOUT_TIMEOUT_MS;
    request.timeout_ms = settings_number(&node->settings, SETTING_FINISH_TIMEOUT);
    struct arena arena = MESSAGE_ARENA_INIT;
    const void *answer;
    muster_status status =
        node_call(node, &method_finish, &request.base,
                  node_scheduler_deadline_ms(node) + request.timeout_ms, &arena, &answer, error);
    const Muster__V1__FinishResponse *response = status == MUSTER_OK ? answer : NULL;
    if (response != NULL && response->disagreement != NULL)
        status = error_of_cause(error, response->disagreement);
    /* The job's last event is on its way, and the program may be waiting for it. */
    if (response != NULL && response->all_finished)
        control_await(node->control, &node->shared.has_seen_end, &node->shared.is_removed,
                      clock_now_ms() + LIMIT_REPORT_MS);
    arena_fini(&arena);
    return status;
}

static muster_status finish(muster_node *node, muster_error *error)
{
    control_run(node->control, begin_finishing, node);
    muster_error problem;
    muster_status status = node->shared.is_removed || node->shared.has_announced_leave
                               ? node_leave(node, &problem)
                               : report_finish(node, &problem);
    if (status == MUSTER_OK || problem.reason == MUSTER_REASON_REMOVED)
        status = node_await(node, &node->shared.is_drained, DEADLINE_NEVER, &problem);
    if (status != MUSTER_OK) {
        error_prepend(&problem, "finish job \"%s\"", node->job);
        return error_copy(error, &problem);
    }
    control_run(node->control, end_session, node);
    return MUSTER_OK;
}

static void warn_attachment_of_finish(struct attachment *attachment)
{
    if (pthread_mutex_trylock(&attachment->mutex) != 0)
        return;
    if (attachment->before_finish != NULL)
        attachment->before_finish(attachment->context);
    pthread_mutex_unlock(&attachment->mutex);
}

muster_status muster_node_finish(muster_node *node, muster_error *error)
{
    muster_status status = node_check_handle(node, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "finish");
    if (node->control != NULL && !node->shared.has_finished) {
        warn_attachment_of_finish(&node->attachment);
        status = finish(node, error);
    }
    node->shared.has_finished = status == MUSTER_OK;
    return status;
}

muster_status muster_node_abort(muster_node *node, const char *message, muster_error *error)
{
    muster_status status = node_check_handle(node, error);
    if (status != MUSTER_OK || node->control == NULL)
        return status == MUSTER_OK ? status : error_wrap(error, status, "abort");

    muster_error escaped;
    error_set(&escaped, MUSTER_ABORTED, "%s", message != NULL ? message : "");
    Muster__V1__AbortRequest request = MUSTER__V1__ABORT_REQUEST__INIT;
    request.lease = node->lease;
    request.message = escaped.message;
    muster_error problem;
    status = node_call(node, &method_abort, &request.base, node_scheduler_deadline_ms(node), NULL,
                       NULL, &problem);
    /* The news that the job has failed may overtake the answer. */
    if (status == MUSTER_OK ||
        (node->shared.has_failed && node->shared.failure.reason != MUSTER_REASON_SCHEDULER_LOST))
        return MUSTER_OK;
    error_prepend(&problem, "abort job \"%s\"", node->job);
    return error_copy(error, &problem);
}

/* The port closes before the event stream. The scheduler has another node probe the port when the
 * stream ends, and only a refusal shows at once that this node is gone. */
static void disconnect(void *context)
{
    muster_node *node = context;
    shut_down_groups(node, "its node was freed");
    node->port_ops->close(node);
    end_session(node);
    retry_queue_free(node->loop.retries);
    rpc_channel_free(node->loop.channel);
    node->loop.retries = NULL;
    node->loop.channel = NULL;
}

void muster_node_free(muster_node *node)
{
    if (node == NULL || node_check_fork(node, NULL) != MUSTER_OK)
        return;
    if (node->events != NULL) {
        if (event_queue_is_callback_thread(node->events))
            return;
        node->shared.is_closing = true;
        event_queue_set_callback(node->events, NULL, NULL, NULL);
    }
    if (node->control != NULL)
        control_run(node->control, disconnect, node);
    node_release(node);
}
