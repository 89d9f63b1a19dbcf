/* What each kind of proposal does, the same on every server. */
#include "server/federation/core/council_parts.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "common/federated/tensor_roles.h"
#include "server/federation/core/report.h"

static const struct layout *layout_of(const struct council *council)
{
    return &ledger_latest(&council->ledger)->model->layout;
}

static muster_status admit(struct council *council, struct motion *motion, muster_error *error)
{
    const bool was_idle = council->rounds.phase == PHASE_IDLE;
    if (!rounds_start(&council->rounds, council->now_ms, motion->message->client, &motion->answer))
        return error_no_memory(error);
    if (!was_idle || council->rounds.phase == PHASE_IDLE)
        return MUSTER_OK;
    council->ledger.is_under_way = council->has_changed = true;
    const struct terms *terms = &council->ledger.plan.terms;
    const muster_status status = aggregate_reset(&council->aggregate, layout_of(council), error);
    if (status != MUSTER_OK || terms->text[0] == '\0')
        return status;
    if (terms_are_masked(terms) && (council->board = board_new()) == NULL)
        return error_no_memory(error);
    return changes_reset(&council->changes, &council->ledger, &council->aggregate, error);
}

/* The charge is on every disk before any noisy update may be sent. A client that was restarted
 * draws new noise, and that is charged again. Under masking it cannot, since it has lost its keys.
 */
static void check(struct council *council, struct motion *motion)
{
    const Muster__V1__Proposal *message = motion->message;
    const struct terms *terms = &council->ledger.plan.terms;
    motion->answer =
        rounds_check(&council->rounds, council->now_ms, message->client, message->attempt);
    if (motion->answer.verdict != VERDICT_PROCEED || terms->privacy.noise != NOISE_ON_CLIENT)
        return;
    const bool has_budget =
        council->charged_draws == 0 ||
        ledger_check_budget(&council->ledger, &terms->privacy, NULL) == MUSTER_OK;
    const int draws =
        terms_are_masked(terms)
            ? 1
            : rounds_count_draw(&council->rounds, message->client, message->noise_id,
                                MIN(council->charged_draws + has_budget, LIMIT_NOISE_DRAWS));
    council_charge(council, draws);
    if (draws == 0)
        motion->answer =
            answer_of(VERDICT_LATE, 0, "late: new noise in attempt %" PRIu64 " would pass %s",
                      message->attempt,
                      has_budget ? "the limit on a client's drawings" : "the privacy budget");
}

static muster_status take_note(struct council *council, struct motion *motion, muster_error *error)
{
    const Muster__V1__Proposal *message = motion->message;
    const enum stage stage = (enum stage)message->round;
    const bool is_present = message->attempt == council->rounds.current.attempt;
    if (is_present && !terms_are_masked(&council->ledger.plan.terms)) {
        error_set(&motion->refusal, MUSTER_FAILED_PRECONDITION,
                  "the plan has no secure_aggregation");
        return MUSTER_OK;
    }
    if (is_present && council->board != NULL && stage == council->rounds.stage &&
        note_check(message->note, message->round, board_count_shares(council->board, stage),
                   &motion->refusal) != MUSTER_OK)
        return MUSTER_OK;
    motion->answer = rounds_post(&council->rounds, council->now_ms, message->note->client,
                                 message->attempt, stage);
    return motion->answer.verdict == VERDICT_ACCEPTED && !motion->answer.is_repeat
               ? board_add(council->board, stage, message->note, error)
               : MUSTER_OK;
}

static muster_status count_update(struct council *council, struct motion *motion,
                                  muster_error *error)
{
    const Muster__V1__Proposal *message = motion->message;
    struct metric metrics[LIMIT_METRICS];
    if (report_read_metrics(message->metrics, message->n_metrics, metrics, &motion->refusal) !=
        MUSTER_OK)
        return MUSTER_OK;
    const struct terms *terms = &council->ledger.plan.terms;
    const int64_t samples = terms_are_private(terms) ? MIN(message->samples, 1) : message->samples;
    motion->answer =
        rounds_update(&council->rounds, council->now_ms, message->client, message->attempt,
                      &(struct contribution){samples, metrics, message->n_metrics});
    if (motion->answer.verdict != VERDICT_ACCEPTED || motion->answer.is_repeat)
        return MUSTER_OK;
    Muster__V1__Note note = MUSTER__V1__NOTE__INIT;
    note.client = message->client;
    const muster_status status =
        council->board != NULL ? board_add(council->board, STAGE_UPDATE, &note, error) : MUSTER_OK;
    if (status != MUSTER_OK || motion->own == NULL)
        return status;
    return terms->text[0] != '\0'
               ? changes_add(&council->changes, motion->own->upload, error)
               : aggregate_add(&council->aggregate, ledger_latest(&council->ledger)->model,
                               motion->own->upload, (double)samples, error);
}

static muster_status share_upload(struct council *council, const struct motion *motion,
                                  struct model **out, muster_error *error)
{
    *out = motion->own != NULL ? model_hold(motion->own->upload) : NULL;
    return model_broadcast(&council->options.workshop, council->world, motion->origin, out, error);
}

static muster_status replace_weights(struct council *council, struct motion *motion,
                                     muster_error *error)
{
    const Muster__V1__Proposal *message = motion->message;
    motion->answer = rounds_check_review(&council->rounds, council->now_ms, message->attempt);
    if (motion->answer.verdict != VERDICT_PROCEED || !message->has_model)
        return MUSTER_OK;
    struct model *weights;
    muster_status status = share_upload(council, motion, &weights, error);
    if (status == MUSTER_OK)
        status = model_step_replace(&council->candidate, weights, error);
    model_release(weights);
    motion->answer = answer_of(VERDICT_ACCEPTED, 0, "the weights are in the aggregate");
    return status;
}

static void approve(struct council *council, struct motion *motion)
{
    const Muster__V1__Proposal *message = motion->message;
    struct metric metrics[LIMIT_METRICS];
    if (report_read_metrics(message->metrics, message->n_metrics, metrics, &motion->refusal) ==
        MUSTER_OK)
        motion->answer = rounds_approve(&council->rounds, council->now_ms, message->attempt,
                                        metrics, message->n_metrics);
}

static void enable(struct council *council, struct motion *motion, bool is_enabled)
{
    struct standing *standing = &council->ledger.standing;
    if (standing->state == INSTANCE_NONE || standing->state == INSTANCE_FINISHED) {
        error_set(&motion->refusal, MUSTER_FAILED_PRECONDITION,
                  "%s; start a new one with `muster fl new`",
                  standing->state == INSTANCE_NONE ? "there is no instance"
                                                   : "the instance has finished");
        return;
    }
    rounds_enable(&council->rounds, council->now_ms, is_enabled);
    motion->answer = answer_of(VERDICT_ACCEPTED, 0, "instance %" PRIu64 " is %s",
                               standing->instance, is_enabled ? "running" : "disabled");
    log_write(council->options.log, LOG_LEVEL_INFO, "%s", motion->answer.message);
    standing->state = council->rounds.state;
    council->has_changed = true;
}

void council_open_instance(struct council *council, const struct plan *plan, struct model *model)
{
    struct ledger *ledger = &council->ledger;
    const bool is_held = council->rounds.is_held;
    rounds_abandon(&council->rounds, council->now_ms, "a new instance began");
    if (ledger->lineage == 0)
        ledger->lineage = (uint64_t)council->calendar_ms;
    ledger->plan = *plan;
    ledger->standing = (struct standing){INSTANCE_RUNNING, ledger->standing.instance + 1, 0,
                                         MAX(ledger->standing.attempt, 1)};
    ledger->optimizer_steps = 0;
    model_release(ledger->moments);
    ledger->moments = NULL;
    ledger_keep(ledger, model, (uint64_t)council->calendar_ms);
    rounds_resume(&council->rounds, &plan->rules, ledger->standing);
    council->rounds.is_held = is_held;
    council->has_changed = true;
    log_write(council->options.log, LOG_LEVEL_INFO,
              "instance %" PRIu64 " begins: %" PRId64 " iterations, %" PRId64 " clients, %" PRIu64
              " parameters",
              ledger->standing.instance, plan->rules.iterations, plan->rules.clients,
              model->layout.elements);
}

static muster_status read_proposed_plan(struct council *council,
                                        const Muster__V1__Proposal *message, muster_error *refusal)
{
    const struct ledger *ledger = &council->ledger;
    if (ledger->kept_count == 0 && (!message->has_model || message->plan[0] == '\0'))
        return error_set(refusal, MUSTER_FAILED_PRECONDITION,
                         "there is no instance to go on from, so a plan and a model are needed");
    muster_status status = plan_parse(message->plan[0] != '\0' ? message->plan : ledger->plan.text,
                                      message->changes, &council->proposed, refusal);
    if (status == MUSTER_OK)
        status = plan_check_depth(&council->proposed, refusal);
    if (status == MUSTER_OK)
        status = council_check_durable(&council->proposed, ledger->membership.count > 0, refusal);
    return status == MUSTER_OK
               ? ledger_check_budget(ledger, &council->proposed.terms.privacy, refusal)
               : status;
}

static muster_status copy_latest(const struct council *council, struct candidate *out,
                                 muster_error *error)
{
    const struct ledger *ledger = &council->ledger;
    const struct workshop *workshop = &council->options.workshop;
    muster_status status = ledger_verify_latest(ledger, error);
    if (status == MUSTER_OK)
        status = model_copy(workshop, ledger_latest(ledger)->model, &out->model, error);
    return status == MUSTER_OK ? model_step_keep_remainders(ledger, workshop, &out->moments, error)
                               : status;
}

static muster_status renew(struct council *council, struct motion *motion, muster_error *error)
{
    const Muster__V1__Proposal *message = motion->message;
    struct ledger *ledger = &council->ledger;
    const bool is_repeat =
        message->request_id[0] != '\0' && strcmp(message->request_id, ledger->request_id) == 0;
    motion->answer = answer_of(VERDICT_ACCEPTED, 0, "instance %" PRIu64 " has begun",
                               ledger->standing.instance + !is_repeat);
    motion->answer.is_repeat = is_repeat;
    if (is_repeat || read_proposed_plan(council, message, &motion->refusal) != MUSTER_OK)
        return MUSTER_OK;

    struct candidate first = {0};
    muster_status status = message->has_model ? share_upload(council, motion, &first.model, error)
                                              : copy_latest(council, &first, error);
    struct model *model = first.model;
    if (status == MUSTER_OK &&
        tensor_roles_mark(&council->proposed, &model->layout, &motion->refusal) == MUSTER_OK &&
        model_check(model, &motion->refusal) == MUSTER_OK) {
        council_open_instance(council, &council->proposed, model_hold(model));
        ledger->moments = model_hold(first.moments);
        TEXT_COPY(ledger->request_id, message->request_id);
    }
    model_release(first.model);
    model_release(first.moments);
    /* The others cannot have refused it for that. */
    if (motion->refusal.status != MUSTER_OK && motion->refusal.status != MUSTER_INVALID_ARGUMENT)
        status = error_copy(error, &motion->refusal);
    return status;
}

muster_status council_apply(struct council *council, struct motion *motion, muster_error *error)
{
    const Muster__V1__Proposal *message = motion->message;
    switch (message->kind) {
    case PROPOSAL(START):
        return admit(council, motion, error);
    case PROPOSAL(CHECK):
        check(council, motion);
        return MUSTER_OK;
    case PROPOSAL(NOTE):
        return take_note(council, motion, error);
    case PROPOSAL(UPDATE):
        return count_update(council, motion, error);
    case PROPOSAL(REJECT):
        rounds_reject(&council->rounds, message->client, message->attempt);
        return MUSTER_OK;
    case PROPOSAL(WEIGHTS):
        return replace_weights(council, motion, error);
    case PROPOSAL(METRICS):
        approve(council, motion);
        return MUSTER_OK;
    case PROPOSAL(ENABLE):
    case PROPOSAL(DISABLE):
        enable(council, motion, message->kind == PROPOSAL(ENABLE));
        return MUSTER_OK;
    case PROPOSAL(INSTANCE):
        return renew(council, motion, error);
    default:
        return error_set(error, MUSTER_UNIMPLEMENTED,
                         "server %d made a proposal of kind %d, which this release does not know",
                         motion->origin, message->kind);
    }
}
