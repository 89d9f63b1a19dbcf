#include "server/scheduler/rpc/node_calls.h"

#include <string.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/log.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/protocol/scheduler/member_list.h"
#include "common/tensor/arguments.h"
#include "server/scheduler/core/groups/call_reports.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/membership/abort.h"
#include "server/scheduler/core/membership/blame.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/finish.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/service_state.h"
#include "server/scheduler/rpc/views.h"

static bool has_feature(char *const *features, size_t count, const char *feature)
{
    while (count > 0 && strcmp(features[count - 1], feature) != 0)
        count--;
    return count > 0;
}

struct registration service_read_registration(const Muster__V1__RegisterRequest *request,
                                              const struct identity *identity)
{
    return (struct registration){
        .identity = identity,
        .job = request->job,
        .run_id = request->run_id,
        .node_id = request->node_id,
        .incarnation = request->incarnation,
        .role = (int32_t)request->role,
        .has_rank = request->requested_rank_case != 0,
        .rank = request->rank,
        .settings =
            {
                .workers = request->workers,
                .servers = request->stated_servers_case != 0 ? request->servers : UNSTATED,
                .on_failure = (int32_t)request->on_failure,
                .order = (int32_t)request->order,
                .transport = (int32_t)request->transport,
                .node_timeout_ms = request->node_timeout_ms,
                .min_workers = request->min_workers,
                .settle_time_ms =
                    request->stated_settle_time_case != 0 ? request->settle_time_ms : UNSTATED,
            },
        .join_timeout_ms = request->join_timeout_ms,
        .locality = request->locality,
        .address = request->address,
        .fingerprint = request->fingerprint,
        .cpu_mask = request->cpu_mask.data,
        .cpu_mask_size = request->cpu_mask.len,
        .pid = request->pid,
        .version = request->version,
        .launcher_id = request->launcher_id,
        .restarted_run = request->restarted_run,
        .step_id = request->step_id,
        .can_probe = has_feature(request->features, request->n_features, FEATURE_PROBE),
        .can_pass_members =
            has_feature(request->features, request->n_features, FEATURE_MEMBER_TREE),
        .can_take_signals =
            has_feature(request->features, request->n_features, FEATURE_PEER_SIGNAL),
        .has_long_transfers =
            has_feature(request->features, request->n_features, FEATURE_LONG_TRANSFERS),
        .inbound = (int32_t)request->inbound,
    };
}

void handle_register(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    struct service *service = context;
    const struct registration request = service_read_registration(
        (const Muster__V1__RegisterRequest *)message, rpc_call_identity(call));
    struct node *node;
    muster_error error;
    if (scheduler_register(service_scheduler(service), &request, &node, &error) != MUSTER_OK) {
        if (error.status != MUSTER_UNAVAILABLE && error.status != MUSTER_PERMISSION_DENIED)
            log_refusal(service->options.log, "refused to register %s: %s",
                        identity_format(request.identity).text, error.message);
        rpc_call_finish(call, &error);
        return;
    }
    char *features[] = {FEATURE_PROBE, FEATURE_MEMBER_TREE, FEATURE_PEER_SIGNAL,
                        FEATURE_LONG_TRANSFERS};
    Muster__V1__JobSettings settings = view_settings(&node->run->settings);
    Muster__V1__RegisterResponse response = MUSTER__V1__REGISTER_RESPONSE__INIT;
    response.lease = node->lease;
    response.heartbeat_ms = (int32_t)node->run->heartbeat_ms;
    response.job = node->run->job->name;
    response.run_id = node->run->unique_id;
    response.node_id = node->id;
    response.settings = &settings;
    response.version = MUSTER_VERSION_TEXT;
    response.last_sequence = node->prior_events;
    response.state = (Muster__V1__JobState)node->run->state;
    response.features = features;
    response.n_features = COUNT_OF(features);
    rpc_call_reply(call, &response.base);
}

struct call_report service_read_call(const Muster__V1__Call *call)
{
    struct call_report report = {
        .communicator_id = call->communicator_id,
        .device = call->device,
        .sequence = call->sequence,
        .history = call->history,
        .arguments = {.count = call->count, .root = call->root},
        .elapsed_ms = MIN(MAX(call->elapsed_ms, 0), LIMIT_DURATION_MS),
        .waiting_count = MIN(call->n_waiting_for, LIMIT_CALL_PEERS),
    };
    for (size_t peer = 0; peer < report.waiting_count; peer++)
        report.waiting_for[peer] = call->waiting_for[peer];
    struct arguments *arguments = &report.arguments;
    text_escape(arguments->operation, sizeof arguments->operation, call->operation);
    text_escape(arguments->dtype, sizeof arguments->dtype, call->dtype);
    text_escape(arguments->reduction, sizeof arguments->reduction, call->reduction);
    text_escape(arguments->layout, sizeof arguments->layout, call->layout);
    text_escape(arguments->algorithm, sizeof arguments->algorithm, call->algorithm);
    return report;
}

/* What a heartbeat's response points to. */
struct heartbeat_reply {
    struct call_verdict verdicts[LIMIT_NODE_CALLS];
    Muster__V1__Verdict verdict_views[LIMIT_NODE_CALLS];
    Muster__V1__Verdict *verdict_pointers[LIMIT_NODE_CALLS];
    Muster__V1__Cause causes[LIMIT_NODE_CALLS];
    Muster__V1__Call questions[LIMIT_NODE_CALLS];
    Muster__V1__Call *question_pointers[LIMIT_NODE_CALLS];
};

static void exchange_calls(struct node *node, const Muster__V1__HeartbeatRequest *request,
                           struct heartbeat_reply *reply, Muster__V1__HeartbeatResponse *response)
{
    struct call_report reports[LIMIT_NODE_CALLS];
    for (size_t i = 0; i < request->n_recalled; i++) {
        reports[0] = service_read_call(request->recalled[i]);
        scheduler_note_recalled_call(node, &reports[0]);
    }
    for (size_t i = 0; i < request->n_calls; i++)
        reports[i] = service_read_call(request->calls[i]);

    response->verdicts = reply->verdict_pointers;
    response->n_verdicts = scheduler_report_calls(node, reports, request->n_calls, reply->verdicts);
    for (size_t i = 0; i < response->n_verdicts; i++) {
        Muster__V1__Verdict *view = response->verdicts[i] = &reply->verdict_views[i];
        muster__v1__verdict__init(view);
        view->communicator_id = reply->verdicts[i].communicator_id;
        view->cause = view_cause(&reply->verdicts[i].cause, &reply->causes[i]);
        view->is_departure = reply->verdicts[i].is_departure;
    }
    response->questions = reply->question_pointers;
    response->n_questions = scheduler_take_questions(node, reports, COUNT_OF(reports));
    for (size_t i = 0; i < response->n_questions; i++) {
        Muster__V1__Call *view = response->questions[i] = &reply->questions[i];
        muster__v1__call__init(view);
        view->communicator_id = reports[i].communicator_id;
        view->device = reports[i].device;
        view->sequence = reports[i].sequence;
    }
}

void handle_heartbeat(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__HeartbeatRequest *request = (const void *)message;
    if (MAX(request->n_calls, request->n_recalled) > LIMIT_NODE_CALLS) {
        muster_error error;
        error_set(&error, MUSTER_INVALID_ARGUMENT,
                  "calls and recalled have a limit of %d items each", LIMIT_NODE_CALLS);
        rpc_call_finish(call, &error);
        return;
    }
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;

    if (request->is_hard_to_reach && !node->liveness.is_hard_to_reach &&
        node->peer.inbound != INBOUND_NONE)
        log_write(((struct service *)context)->options.log, LOG_LEVEL_INFO,
                  "job \"%s\": a peer could not dial node %s at %s, so their link takes a detour",
                  node->run->job->name, node->id, node->peer.address);
    if (request->is_hard_to_reach)
        scheduler_note_detour(node);
    struct heartbeat_reply reply;
    const struct cause removal = {node->departure.fate};
    Muster__V1__Cause first_cause;
    Muster__V1__Cause removal_view;
    Muster__V1__HeartbeatResponse response = MUSTER__V1__HEARTBEAT_RESPONSE__INIT;
    exchange_calls(node, request, &reply, &response);
    response.state = (Muster__V1__JobState)node->run->state;
    response.epoch = node->run->epoch;
    response.rank = node->state != NODE_REMOVED ? node->rank : -1;
    response.node_state = (Muster__V1__NodeState)node->state;
    response.resize_due_id = node->run->rank_tables[node->role].resize_due_id;
    response.removal = view_cause(&removal, &removal_view);
    response.first_cause = view_cause(&node->run->causes.first, &first_cause);
    response.last_sequence = node->run->event_log.total;
    response.is_suspended = run_is_suspended(node->run);
    rpc_call_reply(call, &response.base);
}

void handle_finish(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__FinishRequest *request = (const void *)message;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    const int64_t timeout_ms = request->stated_timeout_case != 0
                                   ? request->timeout_ms
                                   : setting_default(SETTING_FINISH_TIMEOUT);
    struct waiter *waiter;
    muster_error error;
    const muster_status status =
        scheduler_finish(node, MIN(timeout_ms, service_max_wait_ms(call)), call, &waiter, &error);
    service_refuse_or_wait(call, status, waiter, &error);
}

void answer_finished(void *context UNUSED, void *caller, const struct node *node,
                     bool have_all_finished)
{
    Muster__V1__Cause cause;
    Muster__V1__FinishResponse response = MUSTER__V1__FINISH_RESPONSE__INIT;
    response.all_finished = have_all_finished;
    response.disagreement = view_cause(&node->diagnosis.unseen_mismatch, &cause);
    rpc_call_reply(caller, &response.base);
}

static void on_stream_cancelled(void *context, void *node)
{
    scheduler_unwatch(node, service_now_ms(context));
}

void handle_watch_events(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    static const struct rpc_observer observer = {.cancelled = on_stream_cancelled};
    const Muster__V1__WatchEventsRequest *request = (const void *)message;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    muster_error error;
    rpc_call_observe(call, &observer, node);
    if (scheduler_watch(node, request->after_sequence, call, &error) != MUSTER_OK)
        rpc_call_finish(call, &error);
}

void answer_event(void *context UNUSED, void *caller, const struct job_event *event)
{
    const struct node *node = rpc_call_item(caller);
    struct event_view view;
    Muster__V1__Event *message = view_event(event, &view);
    /* Telling the node its rank here saves a heartbeat, which all nodes of a new job would send at
     * once. */
    if (message->type == MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_READY &&
        event->epoch == node->run->epoch && node->run->state == RUN_READY &&
        node->state == NODE_ACTIVE) {
        message->readers_rank_case = MUSTER__V1__EVENT__READERS_RANK_OWN_RANK;
        message->own_rank = node->rank;
    }
    rpc_call_send(caller, &message->base);
}

void handle_leave_job(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__LeaveResponse response = MUSTER__V1__LEAVE_RESPONSE__INIT;
    struct node *node =
        service_find_node(context, call, ((const Muster__V1__LeaveRequest *)message)->lease);
    muster_error error;
    if (node != NULL)
        service_reply(call, &response.base, &error, scheduler_leave(node, &error));
}

void handle_abort(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__AbortRequest *request = (const void *)message;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    const struct abort_request abort = {
        .communicator_id = request->communicator_id,
        .message = request->message,
        .status = request->code,
        .reason = request->reason,
        .has_rank = request->blamed_rank_case != 0,
        .rank = request->rank,
        .device = request->device,
        .key = request->key,
    };
    const struct cause *first;
    muster_error error;
    if (scheduler_abort(node, &abort, &first, &error) != MUSTER_OK) {
        rpc_call_finish(call, &error);
        return;
    }
    Muster__V1__Cause cause;
    Muster__V1__AbortResponse response = MUSTER__V1__ABORT_RESPONSE__INIT;
    response.first_cause = view_cause(first, &cause);
    rpc_call_reply(call, &response.base);
}

void handle_fail(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__FailRequest *request = (const void *)message;
    const Muster__V1__FailResponse response = MUSTER__V1__FAIL_RESPONSE__INIT;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    scheduler_fail(node, request->message);
    rpc_call_reply(call, &response.base);
}

void handle_report_refusal(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ReportRefusalRequest *request = (const void *)message;
    const Muster__V1__ReportRefusalResponse response = MUSTER__V1__REPORT_REFUSAL_RESPONSE__INIT;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    scheduler_report_refusal(node, request->node_id, request->address);
    rpc_call_reply(call, &response.base);
}
