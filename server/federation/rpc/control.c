#include "server/federation/rpc/control.h"

#include "common/base/arena.h"
#include "common/base/clock.h"
#include "common/federated/terms.h"
#include "common/protocol/federation/federation_methods.h"
#include "common/rpc/message.h"
#include "common/rpc/method.h"
#include "common/rpc/server.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/report.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/fl_call.h"
#include "server/federation/rpc/reviewers.h"
#include "server/federation/rpc/service_state.h"

/* A PushMetrics call, whose proposal waits while the caller's right to review is checked. */
struct approval {
    struct fl_call call;
    struct proposal *proposal;
};

static void propose_approval(struct fl_call *call)
{
    struct approval *approval = (struct approval *)call;
    call->proposal = approval->proposal;
    approval->proposal = NULL;
    proposal_queue_add(call->service->options.queue, call->proposal);
}

static void release_approval(struct fl_call *call)
{
    proposal_free(((struct approval *)call)->proposal);
}

static void propose(struct fl_service *service, struct rpc_call *rpc,
                    const struct rpc_method *method, const Muster__V1__Proposal *message)
{
    static const struct fl_call_ops ops = {.size = sizeof(struct fl_call),
                                           .answered = fl_call_reply};
    struct fl_call *call = fl_call_new(service, rpc, method, &ops);
    if (call == NULL)
        return;
    fl_call_log_request(call, message->kind == PROPOSAL(ENABLE) ? "to enable" : "to disable");
    fl_call_propose(call, message, NULL);
}

void handle_push_metrics(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    const Muster__V1__PushMetricsRequest *push = (const Muster__V1__PushMetricsRequest *)request;
    struct metric metrics[LIMIT_METRICS];
    muster_error error;
    if (report_read_metrics(push->metrics, push->n_metrics, metrics, &error) != MUSTER_OK) {
        rpc_call_finish(rpc, &error);
        return;
    }
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(METRICS);
    message.attempt = push->attempt;
    message.metrics = push->metrics;
    message.n_metrics = push->n_metrics;
    static const struct fl_call_ops ops = {
        .size = sizeof(struct approval), .answered = fl_call_reply, .fini = release_approval};
    struct approval *approval = fl_call_new(context, rpc, &method_push_metrics, &ops);
    if (approval == NULL)
        return;
    approval->proposal = proposal_new(&message, NULL, approval);
    if (approval->proposal != NULL)
        reviewers_check(&approval->call, propose_approval);
    else
        fl_call_run_out_of_memory(&approval->call);
}

void handle_enable(void *context, struct rpc_call *rpc, const ProtobufCMessage *request UNUSED)
{
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(ENABLE);
    propose(context, rpc, &method_enable, &message);
}

void handle_disable(void *context, struct rpc_call *rpc, const ProtobufCMessage *request UNUSED)
{
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(DISABLE);
    propose(context, rpc, &method_disable, &message);
}

static bool add_lists(const struct fl_service *service, size_t history,
                      Muster__V1__FederationStatus *status, struct arena *arena)
{
    const struct federation_state *state = &service->state;
    status->n_history = MIN(history, state->history_count);
    status->history = federation_state_report(state, status->n_history, arena);
    status->models = arena_allocate(arena, LIMIT_KEPT_MODELS, sizeof(Muster__V1__KeptModel *));
    if (status->history == NULL || status->models == NULL)
        return false;
    for (; status->n_models < state->kept_count; status->n_models++) {
        Muster__V1__KeptModel *model = message_new(&muster__v1__kept_model__descriptor, arena);
        if (model == NULL)
            return false;
        model->instance = state->kept[status->n_models].instance;
        model->iteration = state->kept[status->n_models].iteration;
        status->models[status->n_models] = model;
    }
    if (service->view.phase == PHASE_IDLE)
        return true;
    struct outcome current = service->view.current;
    current.duration_ms = clock_now_ms() - service->view.begun_ms;
    status->current = report_of_outcome(&current, false, arena);
    return status->current != NULL;
}

static void add_terms(const struct fl_service *service, Muster__V1__FederationStatus *status,
                      Muster__V1__PrivacyBudget *budget)
{
    const struct federation_state *state = &service->state;
    const struct privacy *privacy = &state->plan.terms.privacy;
    if (service->view.note_store != NULL && service->view.phase <= PHASE_UPDATE) {
        status->secure_round = (Muster__V1__SecureRound)service->view.stage;
        status->secure_answers = service->view.answers;
    }
    if (privacy->noise == NOISE_NONE)
        return;
    muster__v1__privacy_budget__init(budget);
    budget->epsilon = federation_state_epsilon(state);
    budget->delta = privacy->delta;
    budget->max_epsilon = privacy->max_epsilon;
    budget->noise_deviation = privacy->l2_clip / privacy->mu;
    budget->is_spent = federation_state_check_budget(state, privacy, NULL) != MUSTER_OK;
    status->privacy = budget;
}

void handle_get_status(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    struct fl_service *service = context;
    struct federation_state *state = &service->state;
    const int32_t history = ((const Muster__V1__GetStatusRequest *)request)->history;
    if (!fl_service_check_job(service, rpc))
        return;
    Muster__V1__FederationStatus status = MUSTER__V1__FEDERATION_STATUS__INIT;
    status.name = state->plan.name;
    status.instance = state->progress.instance;
    status.state = (Muster__V1__InstanceState)state->progress.state;
    status.safe_mode = service->view.safe_mode;
    if (service->view.is_held && service->view.phase == PHASE_IDLE)
        status.safe_mode = "the servers are scaling";
    status.iteration = (uint32_t)state->progress.iteration;
    status.iterations = (uint32_t)state->plan.rules.iterations;
    status.clients = (uint32_t)state->plan.rules.clients;
    status.threshold = (uint32_t)state->plan.rules.threshold;
    status.round = (Muster__V1__Round)service->view.phase;
    status.round_left_ms = MAX(service->view.round_end_ms - clock_now_ms(), 0);
    status.servers = (uint32_t)service->view.servers;
    status.plan = state->plan.text;
    Muster__V1__PrivacyBudget budget;
    add_terms(service, &status, &budget);

    struct arena arena = MESSAGE_ARENA_INIT;
    muster_error error = {MUSTER_OK};
    if (history < 0 || history > LIMIT_HISTORY)
        error_set(&error, MUSTER_INVALID_ARGUMENT, "history is %d: expected 0 to %d", history,
                  LIMIT_HISTORY);
    else if (!add_lists(service, (size_t)history, &status, &arena))
        error_no_memory(&error);
    else
        rpc_call_send(rpc, &status.base);
    rpc_call_finish(rpc, error.status != MUSTER_OK ? &error : NULL);
    arena_fini(&arena);
}
