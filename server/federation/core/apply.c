#include "server/federation/core/apply.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/federated/tensor_roles.h"
#include "common/federated/terms.h"
#include "common/protocol/federation/masking.h"
#include "common/tensor/layout.h"
#include "server/federation/core/aggregate.h"
#include "server/federation/core/attempt.h"
#include "server/federation/core/delta_sum.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/model_step.h"
#include "server/federation/core/note_store.h"
#include "server/federation/core/report.h"
#include "server/federation/core/state_dir.h"

static const struct layout *layout_of(const struct replica *replica)
{
    return &federation_state_latest(&replica->state)->model->layout;
}

static muster_status admit(struct replica *replica, struct apply_context *context,
                           muster_error *error)
{
    const bool was_idle = replica->rounds.phase == PHASE_IDLE;
    if (!rounds_start(&replica->rounds, replica->now_ms, context->message->client,
                      &context->answer))
        return error_no_memory(error);
    if (!was_idle || replica->rounds.phase == PHASE_IDLE)
        return MUSTER_OK;
    replica->state.is_under_way = replica->has_changed = true;
    const struct terms *terms = &replica->state.plan.terms;
    const muster_status status = aggregate_reset(&replica->aggregate, layout_of(replica), error);
    if (status != MUSTER_OK || terms->text[0] == '\0')
        return status;
    if (terms_are_masked(terms) && (replica->note_store = note_store_new()) == NULL)
        return error_no_memory(error);
    return delta_sum_reset(&replica->delta_sum, &replica->state, &replica->aggregate, error);
}

/* Answers whether an update would count, and charges the privacy budget for the client's noise. The
 * charge is on every disk before any noisy update may be sent. A client that was restarted draws
 * new noise, which is charged again. Under masking there is only one charge, because a restarted
 * client has lost its keys and cannot send a second update. */
static void check(struct replica *replica, struct apply_context *context)
{
    const Muster__V1__Proposal *message = context->message;
    const struct terms *terms = &replica->state.plan.terms;
    context->answer =
        rounds_check(&replica->rounds, replica->now_ms, message->client, message->attempt);
    if (context->answer.verdict != VERDICT_PROCEED || terms->privacy.noise != NOISE_ON_CLIENT)
        return;
    const bool has_budget =
        replica->charged_draws == 0 ||
        federation_state_check_budget(&replica->state, &terms->privacy, NULL) == MUSTER_OK;
    const int draws =
        terms_are_masked(terms)
            ? 1
            : rounds_count_draw(&replica->rounds, message->client, message->noise_id,
                                MIN(replica->charged_draws + has_budget, LIMIT_NOISE_DRAWS));
    replica_charge_privacy(replica, draws);
    if (draws == 0)
        context->answer =
            answer_of(VERDICT_LATE, 0, "late: new noise in attempt %" PRIu64 " would pass %s",
                      message->attempt,
                      has_budget ? "the limit on a client's drawings" : "the privacy budget");
}

static muster_status take_note(struct replica *replica, struct apply_context *context,
                               muster_error *error)
{
    const Muster__V1__Proposal *message = context->message;
    const enum stage stage = (enum stage)message->round;
    const bool is_present = message->attempt == replica->rounds.current.attempt;
    if (is_present && !terms_are_masked(&replica->state.plan.terms)) {
        error_set(&context->refusal, MUSTER_FAILED_PRECONDITION,
                  "the plan has no secure_aggregation");
        return MUSTER_OK;
    }
    if (is_present && replica->note_store != NULL && stage == replica->rounds.stage &&
        note_check(message->note, message->round,
                   note_store_count_shares(replica->note_store, stage),
                   &context->refusal) != MUSTER_OK)
        return MUSTER_OK;
    context->answer = rounds_post(&replica->rounds, replica->now_ms, message->note->client,
                                  message->attempt, stage);
    return context->answer.verdict == VERDICT_ACCEPTED && !context->answer.is_repeat
               ? note_store_add(replica->note_store, stage, message->note, error)
               : MUSTER_OK;
}

static muster_status count_update(struct replica *replica, struct apply_context *context,
                                  muster_error *error)
{
    const Muster__V1__Proposal *message = context->message;
    struct metric metrics[LIMIT_METRICS];
    if (report_read_metrics(message->metrics, message->n_metrics, metrics, &context->refusal) !=
        MUSTER_OK)
        return MUSTER_OK;
    const struct terms *terms = &replica->state.plan.terms;
    const int64_t samples = terms_are_private(terms) ? MIN(message->samples, 1) : message->samples;
    context->answer =
        rounds_update(&replica->rounds, replica->now_ms, message->client, message->attempt,
                      &(struct contribution){samples, metrics, message->n_metrics});
    if (context->answer.verdict != VERDICT_ACCEPTED || context->answer.is_repeat)
        return MUSTER_OK;
    Muster__V1__Note note = MUSTER__V1__NOTE__INIT;
    note.client = message->client;
    const muster_status status =
        replica->note_store != NULL
            ? note_store_add(replica->note_store, STAGE_UPDATE, &note, error)
            : MUSTER_OK;
    if (status != MUSTER_OK || context->own == NULL)
        return status;
    return terms->text[0] != '\0'
               ? delta_sum_add(&replica->delta_sum, context->own->upload, error)
               : aggregate_add(&replica->aggregate, federation_state_latest(&replica->state)->model,
                               context->own->upload, (double)samples, error);
}

static muster_status share_upload(struct replica *replica, const struct apply_context *context,
                                  struct model **out, muster_error *error)
{
    *out = context->own != NULL ? model_hold(context->own->upload) : NULL;
    return model_broadcast(&replica->options.state_dir, replica->world, context->origin, out,
                           error);
}

static muster_status replace_weights(struct replica *replica, struct apply_context *context,
                                     muster_error *error)
{
    const Muster__V1__Proposal *message = context->message;
    context->answer = rounds_check_review(&replica->rounds, replica->now_ms, message->attempt);
    if (context->answer.verdict != VERDICT_PROCEED || !message->has_model)
        return MUSTER_OK;
    struct model *weights;
    muster_status status = share_upload(replica, context, &weights, error);
    if (status == MUSTER_OK)
        status = model_step_replace(&replica->candidate, weights, error);
    model_release(weights);
    context->answer = answer_of(VERDICT_ACCEPTED, 0, "the weights are in the aggregate");
    return status;
}

static void approve(struct replica *replica, struct apply_context *context)
{
    const Muster__V1__Proposal *message = context->message;
    struct metric metrics[LIMIT_METRICS];
    if (report_read_metrics(message->metrics, message->n_metrics, metrics, &context->refusal) ==
        MUSTER_OK)
        context->answer = rounds_approve(&replica->rounds, replica->now_ms, message->attempt,
                                         metrics, message->n_metrics);
}

static void enable(struct replica *replica, struct apply_context *context, bool is_enabled)
{
    struct instance_progress *progress = &replica->state.progress;
    if (progress->state == INSTANCE_NONE || progress->state == INSTANCE_FINISHED) {
        error_set(&context->refusal, MUSTER_FAILED_PRECONDITION,
                  "%s; start a new one with `muster fl new`",
                  progress->state == INSTANCE_NONE ? "there is no instance"
                                                   : "the instance has finished");
        return;
    }
    rounds_enable(&replica->rounds, replica->now_ms, is_enabled);
    context->answer = answer_of(VERDICT_ACCEPTED, 0, "instance %" PRIu64 " is %s",
                                progress->instance, is_enabled ? "running" : "disabled");
    log_write(replica->options.log, LOG_LEVEL_INFO, "%s", context->answer.message);
    progress->state = replica->rounds.state;
    replica->has_changed = true;
}

void replica_open_instance(struct replica *replica, const struct plan *plan, struct model *model)
{
    struct federation_state *state = &replica->state;
    const bool is_held = replica->rounds.is_held;
    rounds_abandon(&replica->rounds, replica->now_ms, "a new instance began");
    if (state->lineage == 0)
        state->lineage = (uint64_t)replica->calendar_ms;
    state->plan = *plan;
    state->progress = (struct instance_progress){.state = INSTANCE_RUNNING,
                                                 .instance = state->progress.instance + 1,
                                                 .iteration = 0,
                                                 .attempt = MAX(state->progress.attempt, 1)};
    state->optimizer_steps = 0;
    model_release(state->moments);
    state->moments = NULL;
    federation_state_keep(state, model, (uint64_t)replica->calendar_ms);
    rounds_resume(&replica->rounds, &plan->rules, state->progress);
    replica->rounds.is_held = is_held;
    replica->has_changed = true;
    log_write(replica->options.log, LOG_LEVEL_INFO,
              "instance %" PRIu64 " begins: %" PRId64 " iterations, %" PRId64 " clients, %" PRIu64
              " parameters",
              state->progress.instance, plan->rules.iterations, plan->rules.clients,
              model->layout.elements);
}

muster_status replica_check_durable(const struct plan *plan, bool is_durable, muster_error *error)
{
    if (is_durable || plan->terms.privacy.max_epsilon == 0)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "plan: differential_privacy.max_epsilon needs a server with --state, or a "
                     "restart would forget what has been spent");
}

static muster_status read_proposed_plan(struct replica *replica,
                                        const Muster__V1__Proposal *message, muster_error *refusal)
{
    const struct federation_state *state = &replica->state;
    if (state->kept_count == 0 && (!message->has_model || message->plan[0] == '\0'))
        return error_set(refusal, MUSTER_FAILED_PRECONDITION,
                         "there is no instance to go on from, so a plan and a model are needed");
    muster_status status = plan_parse(message->plan[0] != '\0' ? message->plan : state->plan.text,
                                      message->changes, &replica->proposed, refusal);
    if (status == MUSTER_OK)
        status = plan_check_depth(&replica->proposed, refusal);
    if (status == MUSTER_OK)
        status = replica_check_durable(&replica->proposed, state->membership.count > 0, refusal);
    return status == MUSTER_OK
               ? federation_state_check_budget(state, &replica->proposed.terms.privacy, refusal)
               : status;
}

static muster_status copy_latest(const struct replica *replica, struct candidate *out,
                                 muster_error *error)
{
    const struct federation_state *state = &replica->state;
    const struct state_dir *state_dir = &replica->options.state_dir;
    muster_status status = federation_state_verify_latest(state, error);
    if (status == MUSTER_OK)
        status = model_copy(state_dir, federation_state_latest(state)->model, &out->model, error);
    return status == MUSTER_OK ? model_step_keep_remainders(state, state_dir, &out->moments, error)
                               : status;
}

static muster_status apply_new_instance(struct replica *replica, struct apply_context *context,
                                        muster_error *error)
{
    const Muster__V1__Proposal *message = context->message;
    struct federation_state *state = &replica->state;
    const bool is_repeat =
        message->request_id[0] != '\0' && strcmp(message->request_id, state->request_id) == 0;
    context->answer = answer_of(VERDICT_ACCEPTED, 0, "instance %" PRIu64 " has begun",
                                state->progress.instance + !is_repeat);
    context->answer.is_repeat = is_repeat;
    if (is_repeat || read_proposed_plan(replica, message, &context->refusal) != MUSTER_OK)
        return MUSTER_OK;

    struct candidate first = {0};
    muster_status status = message->has_model ? share_upload(replica, context, &first.model, error)
                                              : copy_latest(replica, &first, error);
    struct model *model = first.model;
    if (status == MUSTER_OK &&
        tensor_roles_mark(&replica->proposed, &model->layout, &context->refusal) == MUSTER_OK &&
        model_check(model, &context->refusal) == MUSTER_OK) {
        replica_open_instance(replica, &replica->proposed, model_hold(model));
        state->moments = model_hold(first.moments);
        TEXT_COPY(state->request_id, message->request_id);
    }
    model_release(first.model);
    model_release(first.moments);
    /* A failure such as a lack of memory is this server's alone. The others have gone on, so the
     * turn must fail. */
    if (context->refusal.status != MUSTER_OK && context->refusal.status != MUSTER_INVALID_ARGUMENT)
        status = error_copy(error, &context->refusal);
    return status;
}

muster_status replica_apply(struct replica *replica, struct apply_context *context,
                            muster_error *error)
{
    const Muster__V1__Proposal *message = context->message;
    switch (message->kind) {
    case PROPOSAL(START):
        return admit(replica, context, error);
    case PROPOSAL(CHECK):
        check(replica, context);
        return MUSTER_OK;
    case PROPOSAL(NOTE):
        return take_note(replica, context, error);
    case PROPOSAL(UPDATE):
        return count_update(replica, context, error);
    case PROPOSAL(REJECT):
        rounds_reject(&replica->rounds, message->client, message->attempt);
        return MUSTER_OK;
    case PROPOSAL(WEIGHTS):
        return replace_weights(replica, context, error);
    case PROPOSAL(METRICS):
        approve(replica, context);
        return MUSTER_OK;
    case PROPOSAL(ENABLE):
    case PROPOSAL(DISABLE):
        enable(replica, context, message->kind == PROPOSAL(ENABLE));
        return MUSTER_OK;
    case PROPOSAL(INSTANCE):
        return apply_new_instance(replica, context, error);
    default:
        return error_set(error, MUSTER_UNIMPLEMENTED,
                         "server %d made a proposal of kind %d, which this release does not know",
                         context->origin, message->kind);
    }
}
