/* A node's public calls. */
#include "client/node/node.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/endpoint/scheduler_endpoint.h"
#include "client/node/drain.h"
#include "client/node/mesh_parts.h"
#include "client/node/options.h"
#include "client/node/peer_port.h"
#include "client/node/session.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/rpc/message.h"

const char *muster_version(void)
{
    return MUSTER_VERSION_TEXT;
}

const char *muster_status_name(muster_status status)
{
    return error_status_name(status);
}

muster_status node_check_fork(const muster_node *node, muster_error *error)
{
    if (node->fork_count == descriptor_fork_count())
        return MUSTER_OK;
    return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_FORKED, -1,
                       "the handle belongs to the process that forked this one");
}

muster_status node_check_interrupt(const muster_node *node, muster_error *error)
{
    if (node->interrupted == NULL || node->interrupted(node->interrupted_context) == 0)
        return MUSTER_OK;
    return error_blame(error, MUSTER_CANCELLED, MUSTER_REASON_INTERRUPTED, -1, "interrupted");
}

/* Training alone by accident, once on every host, would be worse than not starting. */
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

muster_status muster_node_join(const muster_node_options *stated, muster_node **out,
                               muster_error *error)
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

    node->references = 1;
    node_clock_init(node);
    pthread_mutex_init(&node->attachment.mutex, NULL);
    pthread_mutex_init(&node->changes.mutex, NULL);
    node->is_drained = true;
    node->fork_count = descriptor_fork_count();
    node->kernels = kernels_best();
    node->interrupted = options.interrupted;
    node->interrupted_context = options.interrupted_context;
    node->events = event_queue_new();
    status = node->events != NULL
                 ? options_resolve(&options, &node->settings, error)
                 : error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "make an eventfd");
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

static void retire_meshes(muster_node *node, const char *why)
{
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node)
        mesh_shut_down(mesh, why);
}

static void begin_finishing(void *context)
{
    muster_node *node = context;
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node)
        mesh_send_leave(mesh);
    retire_meshes(node, "this node has finished");
}

static void end_session(void *context)
{
    muster_node *node = context;
    session_free(node->session);
    node->session = NULL;
}

muster_status node_check_handle(const muster_node *node, muster_error *error)
{
    return node != NULL ? node_check_fork(node, error)
                        : error_set(error, MUSTER_INVALID_ARGUMENT, "the node is NULL");
}

int64_t node_scheduler_deadline_ms(const muster_node *node)
{
    return clock_now_ms() + settings_number(&node->settings, SETTING_SCHEDULER_TIMEOUT);
}

void node_take_rank(muster_node *node, int32_t rank, uint64_t epoch)
{
    if (epoch >= node->rank_epoch) {
        node->rank = rank;
        node->rank_epoch = epoch;
    }
    if (!node->is_placed)
        control_raise(node->control, &node->is_placed);
}

muster_status node_leave(muster_node *node, muster_error *error)
{
    Muster__V1__LeaveRequest request = MUSTER__V1__LEAVE_REQUEST__INIT;
    request.lease = node->lease;
    const muster_status status =
        node->control != NULL && !node->is_removed
            ? node_call(node, &method_leave, &request.base, node_scheduler_deadline_ms(node), NULL,
                        NULL, error)
            : MUSTER_OK;
    if (node->is_removed)
        return error_copy(error, &node->removal);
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
    /* The last event is on its way, and the program may be waiting for it. */
    if (response != NULL && response->all_finished)
        control_await(node->control, &node->has_seen_end, &node->is_removed,
                      clock_now_ms() + LIMIT_REPORT_MS);
    arena_fini(&arena);
    return status;
}

static muster_status finish(muster_node *node, muster_error *error)
{
    control_run(node->control, begin_finishing, node);
    muster_error problem;
    muster_status status = node->is_removed || node->has_announced_leave
                               ? node_leave(node, &problem)
                               : report_finish(node, &problem);
    if (status == MUSTER_OK || problem.reason == MUSTER_REASON_REMOVED)
        status = node_await(node, &node->is_drained, DEADLINE_NEVER, &problem);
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
    if (node->control != NULL && !node->has_finished) {
        warn_attachment_of_finish(&node->attachment);
        status = finish(node, error);
    }
    node->has_finished = status == MUSTER_OK;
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
    /* The news of the failure may overtake the answer. */
    if (status == MUSTER_OK ||
        (node->has_failed && node->failure.reason != MUSTER_REASON_SCHEDULER_LOST))
        return MUSTER_OK;
    error_prepend(&problem, "abort job \"%s\"", node->job);
    return error_copy(error, &problem);
}

/* The port closes first, so that a witness who dials it once our stream ends is refused. */
static void disconnect(void *context)
{
    muster_node *node = context;
    retire_meshes(node, "its node was freed");
    drain_stop_all(node);
    peer_port_free(node->port);
    end_session(node);
    retry_queue_free(node->retries);
    rpc_channel_free(node->channel);
    node->retries = NULL;
    node->port = NULL;
    node->channel = NULL;
}

void muster_node_free(muster_node *node)
{
    if (node == NULL || node_check_fork(node, NULL) != MUSTER_OK)
        return;
    if (node->events != NULL) {
        if (event_queue_is_callback_thread(node->events))
            return;
        node->is_closing = true;
        event_queue_set_callback(node->events, NULL, NULL, NULL);
    }
    if (node->control != NULL)
        control_run(node->control, disconnect, node);
    node_release(node);
}

void node_release(muster_node *node)
{
    if (--node->references > 0)
        return;
    control_free(node->control);
    event_queue_free(node->events);
    credentials_release(node->credentials);
    SSL_CTX_free(node->peer_tls);
    pthread_mutex_destroy(&node->clock_mutex);
    pthread_mutex_destroy(&node->attachment.mutex);
    pthread_mutex_destroy(&node->changes.mutex);
    free(node);
}

const char *muster_node_id(const muster_node *node)
{
    return node != NULL ? node->id : "";
}

int32_t muster_node_rank(const muster_node *node)
{
    return node != NULL ? node->rank : -1;
}

const char *muster_node_job(const muster_node *node)
{
    return node != NULL ? node->job : "";
}

int64_t muster_node_clock_ms(muster_node *node)
{
    const bool has_heartbeats = node_check_handle(node, NULL) == MUSTER_OK && node->control != NULL;
    return has_heartbeats ? node_clock_ms(node) : clock_now_ms();
}
