/* The calls that move no model. */
#include "server/federation/rpc/parts.h"

#include "common/base/clock.h"
#include "common/rpc/message.h"
#include "server/federation/core/report.h"

/* PushMetrics, whose proposal waits while its caller's right is checked. */
struct approval {
    struct visit visit;
    struct proposal *proposal;
};

static void propose_approval(struct visit *visit)
{
    struct approval *approval = (struct approval *)visit;
    visit->proposal = approval->proposal;
    approval->proposal = NULL;
    desk_propose(visit->front->options.desk, visit->proposal);
}

static void release_approval(struct visit *visit)
{
    proposal_free(((struct approval *)visit)->proposal);
}

static void propose(struct front *front, struct rpc_call *call, const struct rpc_method *method,
                    const Muster__V1__Proposal *message)
{
    static const struct errand errand = {sizeof(struct visit), visit_conclude};
    struct visit *visit = visit_new(front, call, method, &errand);
    if (visit == NULL)
        return;
    visit_note(visit, message->kind == PROPOSAL(ENABLE) ? "to enable" : "to disable");
    visit_propose(visit, message, NULL);
}

void handle_push_metrics(void *context, struct rpc_call *call, const ProtobufCMessage *request)
{
    const Muster__V1__PushMetricsRequest *push = (const Muster__V1__PushMetricsRequest *)request;
    struct metric metrics[LIMIT_METRICS];
    muster_error error;
    if (report_read_metrics(push->metrics, push->n_metrics, metrics, &error) != MUSTER_OK) {
        rpc_call_finish(call, &error);
        return;
    }
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(METRICS);
    message.attempt = push->attempt;
    message.metrics = push->metrics;
    message.n_metrics = push->n_metrics;
    static const struct errand errand = {
        .size = sizeof(struct approval), .answered = visit_conclude, .fini = release_approval};
    struct approval *approval = visit_new(context, call, &method_push_metrics, &errand);
    if (approval == NULL)
        return;
    approval->proposal = proposal_new(&message, NULL, approval);
    if (approval->proposal != NULL)
        reviewers_check(&approval->visit, propose_approval);
    else
        visit_run_out_of_memory(&approval->visit);
}

void handle_enable(void *context, struct rpc_call *call, const ProtobufCMessage *request UNUSED)
{
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(ENABLE);
    propose(context, call, &method_enable, &message);
}

void handle_disable(void *context, struct rpc_call *call, const ProtobufCMessage *request UNUSED)
{
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(DISABLE);
    propose(context, call, &method_disable, &message);
}

static bool add_lists(const struct front *front, size_t history,
                      Muster__V1__FederationStatus *status, struct arena *arena)
{
    const struct ledger *ledger = &front->ledger;
    status->n_history = MIN(history, ledger->history_count);
    status->history = ledger_report(ledger, status->n_history, arena);
    status->models = arena_allocate(arena, LIMIT_KEPT_MODELS, sizeof(Muster__V1__KeptModel *));
    if (status->history == NULL || status->models == NULL)
        return false;
    for (; status->n_models < ledger->kept_count; status->n_models++) {
        Muster__V1__KeptModel *model = message_new(&muster__v1__kept_model__descriptor, arena);
        if (model == NULL)
            return false;
        model->instance = ledger->kept[status->n_models].instance;
        model->iteration = ledger->kept[status->n_models].iteration;
        status->models[status->n_models] = model;
    }
    if (front->view.phase == PHASE_IDLE)
        return true;
    struct outcome current = front->view.current;
    current.duration_ms = clock_now_ms() - front->view.begun_ms;
    status->current = report_of_outcome(&current, false, arena);
    return status->current != NULL;
}

static void add_terms(const struct front *front, Muster__V1__FederationStatus *status,
                      Muster__V1__PrivacyBudget *budget)
{
    const struct ledger *ledger = &front->ledger;
    const struct privacy *privacy = &ledger->plan.terms.privacy;
    if (front->view.board != NULL && front->view.phase <= PHASE_UPDATE) {
        status->secure_round = (Muster__V1__SecureRound)front->view.stage;
        status->secure_answers = front->view.answers;
    }
    if (privacy->noise == NOISE_NONE)
        return;
    muster__v1__privacy_budget__init(budget);
    budget->epsilon = ledger_epsilon(ledger);
    budget->delta = privacy->delta;
    budget->max_epsilon = privacy->max_epsilon;
    budget->noise_deviation = privacy->l2_clip / privacy->mu;
    budget->is_spent = ledger_check_budget(ledger, privacy, NULL) != MUSTER_OK;
    status->privacy = budget;
}

void handle_get_status(void *context, struct rpc_call *call, const ProtobufCMessage *request)
{
    struct front *front = context;
    struct ledger *ledger = &front->ledger;
    const int32_t history = ((const Muster__V1__GetStatusRequest *)request)->history;
    if (!front_lets_in(front, call))
        return;
    Muster__V1__FederationStatus status = MUSTER__V1__FEDERATION_STATUS__INIT;
    status.name = ledger->plan.name;
    status.instance = ledger->standing.instance;
    status.state = (Muster__V1__InstanceState)ledger->standing.state;
    status.safe_mode = front->view.safe_mode;
    if (front->view.is_held && front->view.phase == PHASE_IDLE)
        status.safe_mode = "the servers are scaling";
    status.iteration = (uint32_t)ledger->standing.iteration;
    status.iterations = (uint32_t)ledger->plan.rules.iterations;
    status.clients = (uint32_t)ledger->plan.rules.clients;
    status.threshold = (uint32_t)ledger->plan.rules.threshold;
    status.round = (Muster__V1__Round)front->view.phase;
    status.round_left_ms = MAX(front->view.round_end_ms - clock_now_ms(), 0);
    status.servers = (uint32_t)front->view.servers;
    status.plan = ledger->plan.text;
    Muster__V1__PrivacyBudget budget;
    add_terms(front, &status, &budget);

    struct arena arena = MESSAGE_ARENA_INIT;
    muster_error error = {MUSTER_OK};
    if (history < 0 || history > LIMIT_HISTORY)
        error_set(&error, MUSTER_INVALID_ARGUMENT, "history is %d: expected 0 to %d", history,
                  LIMIT_HISTORY);
    else if (!add_lists(front, (size_t)history, &status, &arena))
        error_no_memory(&error);
    else
        rpc_call_send(call, &status.base);
    rpc_call_finish(call, error.status != MUSTER_OK ? &error : NULL);
    arena_fini(&arena);
}
