/* The council's turns. */
#include "server/federation/core/replica_state.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/federated/tensor_roles.h"
#include "common/rpc/message.h"
#include "server/federation/core/metrics_file.h"
#include "server/federation/core/state_files.h"

/* No turn begins until every server comes to it, so these are what a request may wait. */
enum {
    BUSY_PAUSE_MS = 2,
    QUIET_PAUSE_MS = 25,
    IDLE_PAUSE_MS = 100,
    BUSY_FOR_MS = 250
};

void replica_drop_attempt(struct replica *replica)
{
    model_release(replica->candidate.model);
    model_release(replica->candidate.moments);
    replica->candidate = (struct candidate){0};
    note_store_release(replica->note_store);
    replica->note_store = NULL;
    replica->charged_draws = 0;
}

void replica_charge_privacy(struct replica *replica, int draws)
{
    const double mu = replica->state.plan.terms.privacy.mu;
    for (; replica->charged_draws < draws; replica->charged_draws++) {
        replica->state.privacy_loss += mu * mu;
        replica->has_changed = true;
    }
}

muster_status replica_check_durable(const struct plan *plan, bool is_durable, muster_error *error)
{
    if (is_durable || plan->terms.privacy.max_epsilon == 0)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "plan: differential_privacy.max_epsilon needs a server with --state, or a "
                     "restart would forget what has been spent");
}

void replica_log_outcome(struct replica *replica, const struct outcome *outcome)
{
    char loss[40] = "";
    if (outcome->metrics[METRIC_LOSS].weight > 0)
        text_append(loss, sizeof loss, ", loss %.4g", outcome->metrics[METRIC_LOSS].value);
    if (outcome->has_succeeded)
        log_write(replica->options.log, LOG_LEVEL_INFO,
                  "iteration %" PRIu64 " succeeded in %s: %" PRIu32 " updates from %" PRIu32
                  " clients%s",
                  outcome->iteration, text_duration(outcome->duration_ms).text, outcome->accepted,
                  outcome->admitted, loss);
    else
        log_write(replica->options.log, LOG_LEVEL_WARNING, "iteration %" PRIu64 " failed: %s",
                  outcome->iteration, outcome->reason);
}

static void on_concluded(void *context, const struct outcome *concluded)
{
    struct replica *replica = context;
    struct federation_state *state = &replica->state;
    struct outcome outcome = *concluded;
    outcome.end_time_ms = replica->calendar_ms;
    state->progress.state = replica->rounds.state;
    federation_state_record(state, &outcome);
    replica->rounds.state = state->progress.state;
    state->progress.attempt = outcome.attempt + 1;
    state->is_under_way = false;
    replica->has_changed = true;
    if (outcome.has_succeeded) {
        state->progress.iteration = outcome.iteration;
        federation_state_keep(state, model_hold(replica->candidate.model),
                              (uint64_t)replica->calendar_ms);
        model_release(state->moments);
        state->moments = model_hold(replica->candidate.moments);
        state->optimizer_steps += state->moments != NULL;
    }
    replica_drop_attempt(replica);
}

/* Names the protection that `asked` has and `given` lacks, or gives NULL. */
static const char *find_missing_protection(const struct terms *asked, const struct terms *given)
{
    if (terms_are_masked(asked) && !terms_are_masked(given))
        return "secure_aggregation";
    if (!terms_are_private(asked))
        return NULL;
    if (!terms_are_private(given))
        return "differential_privacy";
    if (asked->privacy.noise == NOISE_ON_CLIENT && given->privacy.noise != NOISE_ON_CLIENT)
        return "noise on the client";
    return asked->privacy.mu < given->privacy.mu ? "more noise" : NULL;
}

/* The first instance was made from the file, so a difference is an edit. Its author would believe
 * that updates are protected while clients send them as before. */
static muster_status check_unused_plan(const struct replica *replica, muster_error *error)
{
    const char *path = replica->options.plan_path;
    const struct federation_state *state = &replica->state;
    const char *missing = find_missing_protection(&replica->plan.terms, &state->plan.terms);
    if (missing != NULL && state->progress.instance == 1 &&
        state->progress.state != INSTANCE_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "plan %.200s asks for %s, which the instance in the state does not have; "
                         "start without --plan, and use `muster fl new --plan`",
                         path, missing);
    if (strcmp(replica->plan.text, state->plan.text) != 0)
        log_write(replica->options.log, LOG_LEVEL_WARNING,
                  "%s is not used, since the state has an instance with another plan; to change "
                  "that, use `muster fl new --plan`",
                  path);
    return MUSTER_OK;
}

static muster_status read_plan(struct replica *replica, muster_error *error)
{
    const char *path = replica->options.plan_path;
    struct path model;
    muster_status status = plan_read(path, &replica->plan, &model, error);
    if (status != MUSTER_OK)
        return status;
    if (replica->state.kept_count > 0)
        return check_unused_plan(replica, error);
    if (replica_check_durable(&replica->plan, replica->options.state_dir.is_durable, error) !=
        MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (model.text[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "plan %s: model is missing: expected the path of a safetensors file",
                         path);
    if (model_open(model.text, &replica->initial, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "plan %s: model", path);
    status = tensor_roles_mark(&replica->plan, &replica->initial->layout, error);
    if (status == MUSTER_OK && model_check(replica->initial, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "plan %s: model %s", path, model.text);
    return status;
}

static muster_status load(struct replica *replica, muster_error *error)
{
    const struct replica_options *options = &replica->options;
    const struct federation_state *stored = &replica->stored;
    const muster_status status =
        state_files_load(&options->state_dir, options->log, &replica->stored, error);
    federation_state_copy(&replica->state, stored);
    replica->server_id = stored->server_id;
    if (status != MUSTER_OK)
        return status;
    if (replica->server_id == 0 && !random_fill(&replica->server_id, sizeof replica->server_id))
        return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    const struct present_server own = {replica->server_id, "", true};
    if (options->stands_alone && options->recovered_term != stored->membership.term &&
        membership_check_present(&stored->membership, &own, 1, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_FAILED_PRECONDITION,
                          "%.200s was one of several servers' states",
                          options->state_dir.directory.text);
    return MUSTER_OK;
}

muster_status replica_new(const struct replica_options *options, struct replica **out,
                          muster_error *error)
{
    struct replica *replica = *out = calloc(1, sizeof *replica);
    if (replica == NULL)
        return error_no_memory(error);
    replica->options = *options;
    replica->rounds = (struct rounds){on_concluded, replica};
    muster_status status = load(replica, error);
    if (status == MUSTER_OK && options->plan_path != NULL)
        status = read_plan(replica, error);
    if (status != MUSTER_OK) {
        replica_free(replica);
        *out = NULL;
    }
    return status;
}

void replica_free(struct replica *replica)
{
    if (replica == NULL)
        return;
    replica_drop_attempt(replica);
    aggregate_fini(&replica->aggregate);
    delta_sum_fini(&replica->delta_sum);
    rounds_fini(&replica->rounds);
    federation_state_clear(&replica->state);
    federation_state_clear(&replica->stored);
    model_release(replica->initial);
    free(replica);
}

/* Also the barrier behind which the answers wait. Each server has computed the model by itself. */
static muster_status compare_models(const struct replica *replica, muster_error *error)
{
    const struct checksum *own = &federation_state_latest(&replica->state)->checksum;
    struct checksum all[LIMIT_SERVERS];
    const muster_status status =
        muster_allgather(replica->world, own, all, sizeof *own, MUSTER_U8, error);
    for (int32_t rank = 0; status == MUSTER_OK && rank < muster_comm_size(replica->world); rank++) {
        if (!checksum_equals(&all[rank], own))
            return error_set(error, MUSTER_INTERNAL, "server %d has computed another model", rank);
    }
    return status;
}

static muster_status store(struct replica *replica, muster_error *error)
{
    const struct federation_state *state = &replica->state;
    const struct federation_state *before = &replica->stored;
    const uint64_t known =
        before->history_count > 0 ? before->history[before->history_count - 1].attempt : 0;
    replica->state.revision++;
    muster_status status = federation_state_seal(&replica->state, error);
    if (status == MUSTER_OK && before->kept_count == 0)
        status = state_files_store_empty(&replica->options.state_dir, state, error);
    if (status == MUSTER_OK)
        status = state_files_store(&replica->options.state_dir, state, error);
    if (status != MUSTER_OK)
        return status;
    for (size_t i = 0; i < state->history_count; i++) {
        if (state->history[i].attempt > known && before->kept_count > 0)
            replica_log_outcome(replica, &state->history[i]);
    }
    if (state->progress.state == INSTANCE_FINISHED && before->progress.state != INSTANCE_FINISHED)
        log_write(replica->options.log, LOG_LEVEL_INFO, "instance %" PRIu64 " has finished%s",
                  state->progress.instance,
                  state->progress.iteration < (uint64_t)state->plan.rules.iterations
                      ? ": its privacy budget is spent"
                      : "");
    federation_state_copy(&replica->stored, state);
    muster_error warning;
    if (metrics_file_append(&replica->options.state_dir, state, &warning) != MUSTER_OK)
        log_write(replica->options.log, LOG_LEVEL_WARNING, "%s", warning.message);
    return replica->world != NULL ? compare_models(replica, error) : MUSTER_OK;
}

muster_status replica_publish(struct replica *replica, muster_error *error)
{
    const struct rounds *rounds = &replica->rounds;
    const muster_status status = replica->has_changed ? store(replica, error) : MUSTER_OK;
    if (status != MUSTER_OK)
        return status;
    const int64_t deadline_ms = rounds_deadline_ms(rounds);
    const struct replica_view view = {
        .servers = MAX(muster_comm_size(replica->world), 1),
        .phase = rounds->phase,
        .stage = rounds->stage,
        .answers = rounds->answers,
        .is_held = rounds->is_held,
        .current = rounds->current,
        .begun_ms = rounds->begun_ms + replica->skew_ms,
        .round_end_ms = deadline_ms != DEADLINE_NEVER ? deadline_ms + replica->skew_ms : 0,
        .candidate = replica->candidate.model,
        .note_store = replica->note_store,
    };
    proposal_queue_publish(replica->options.queue, &replica->taken, &view,
                           replica->has_changed ? &replica->state : NULL);
    replica->has_changed = false;
    return MUSTER_OK;
}

static bool write_turn(const struct replica *replica, struct buffer *to)
{
    ProtobufCBinaryData proposals[LIMIT_TURN_PROPOSALS];
    Muster__V1__Turn turn = MUSTER__V1__TURN__INIT;
    turn.now_ms = clock_now_ms();
    turn.calendar_ms = turn.now_ms + clock_calendar_offset_ms();
    turn.proposals = proposals;
    LIST_EACH (const struct proposal, proposal, &replica->taken, entry)
        proposals[turn.n_proposals++] = (ProtobufCBinaryData){
            buffer_size(&proposal->bytes), (uint8_t *)buffer_data(&proposal->bytes)};
    return message_encode(&turn.base, to);
}

static muster_status apply_encoded_proposal(struct replica *replica,
                                            const ProtobufCBinaryData *bytes,
                                            struct apply_context *context, muster_error *error)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *message;
    muster_status status = message_decode(&muster__v1__proposal__descriptor, bytes->data,
                                          bytes->len, &arena, &message, error);
    if (status == MUSTER_OK) {
        context->message = (const Muster__V1__Proposal *)message;
        status = replica_apply(replica, context, error);
    }
    arena_fini(&arena);
    replica->busy_ms = clock_now_ms();
    if (context->own != NULL) {
        context->own->answer = context->answer;
        context->own->refusal = context->refusal;
        /* Here, since freeing a large file takes a while. */
        model_release(context->own->upload);
        context->own->upload = NULL;
    }
    return status;
}

static muster_status apply_turn(struct replica *replica, int32_t rank, const Muster__V1__Turn *turn,
                                muster_error *error)
{
    const bool is_own = rank == MAX(muster_comm_rank(replica->world), 0);
    struct proposal *own = is_own ? list_first(&replica->taken) : NULL;
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < turn->n_proposals; i++) {
        status = apply_encoded_proposal(replica, &turn->proposals[i],
                                        &(struct apply_context){.origin = rank, .own = own}, error);
        own = own != NULL ? list_next(&own->entry) : NULL;
    }
    return status;
}

static muster_status apply_turns(struct replica *replica, const uint8_t *bytes,
                                 const size_t *offsets, int32_t count, muster_error *error)
{
    struct arena arena = ARENA_INIT(MESSAGE_ARENA_INIT.budget_bytes + 2 * offsets[count]);
    const Muster__V1__Turn *turns[LIMIT_SERVERS];
    muster_status status = MUSTER_OK;
    for (int32_t rank = 0; status == MUSTER_OK && rank < count; rank++) {
        ProtobufCMessage *message = NULL;
        status = message_decode(&muster__v1__turn__descriptor, bytes + offsets[rank],
                                offsets[rank + 1] - offsets[rank], &arena, &message, error);
        turns[rank] = (const Muster__V1__Turn *)message;
        if (status == MUSTER_OK && rank == 0) {
            replica->now_ms = turns[0]->now_ms;
            replica->calendar_ms = turns[0]->calendar_ms;
        }
    }
    /* Each is heard first as often, or the first server's clients would take every place. */
    const uint64_t first = replica->rounds.current.attempt;
    for (int32_t i = 0; status == MUSTER_OK && i < count; i++) {
        const int32_t rank = (int32_t)((first + (uint64_t)i) % (uint64_t)count);
        status = apply_turn(replica, rank, turns[rank], error);
    }
    arena_fini(&arena);
    return status;
}

static muster_status exchange_and_apply_turns(struct replica *replica, muster_error *error)
{
    struct buffer own = {0};
    muster_gathered *all = NULL;
    muster_status status = write_turn(replica, &own) ? MUSTER_OK : error_no_memory(error);
    if (status == MUSTER_OK && replica->world == NULL)
        status =
            apply_turns(replica, buffer_data(&own), (size_t[]){0, buffer_size(&own)}, 1, error);
    else if (status == MUSTER_OK)
        status = muster_allgather_bytes(replica->world, buffer_data(&own), buffer_size(&own), &all,
                                        error);
    const int64_t received_ms = clock_now_ms();
    if (status == MUSTER_OK && all != NULL)
        status =
            apply_turns(replica, all->data, all->offsets, muster_comm_size(replica->world), error);
    replica->skew_ms = muster_comm_rank(replica->world) > 0 ? received_ms - replica->now_ms : 0;
    muster_gathered_free(all);
    buffer_fini(&own);
    return status;
}

/* The time that it took counts for the iteration's duration, and not against the review's window.
 */
static muster_status agree_on_time(struct replica *replica, muster_error *error)
{
    int64_t now_ms = clock_now_ms();
    const muster_status status =
        replica->world != NULL ? muster_broadcast(replica->world, &now_ms, 1, MUSTER_I64, 0, error)
                               : MUSTER_OK;
    replica->calendar_ms += now_ms - replica->now_ms;
    replica->now_ms = now_ms;
    return status;
}

static muster_status combine(struct replica *replica, muster_error *error)
{
    const struct terms *terms = &replica->state.plan.terms;
    if (terms->text[0] == '\0')
        return aggregate_combine(&replica->aggregate,
                                 &federation_state_latest(&replica->state)->model->layout,
                                 replica->world, error);
    const struct delta_sum_inputs inputs = {replica->world, replica->options.log,
                                            replica->note_store, replica->rounds.current.accepted};
    struct update_totals totals;
    const muster_status status = delta_sum_close(&replica->delta_sum, &inputs, &totals, error);
    if (status != MUSTER_OK)
        return status;
    replica_charge_privacy(replica, terms->privacy.noise == NOISE_ON_AGGREGATE);
    rounds_unmasked(&replica->rounds, totals.samples, totals.metrics, totals.metric_count);
    return MUSTER_OK;
}

/* What is wrong with the clients' input is so on every server, and fails only the attempt. */
static muster_status aggregate(struct replica *replica, muster_error *error)
{
    muster_error flaw;
    muster_status result = federation_state_verify_latest(&replica->state, &flaw);
    if (result == MUSTER_OK)
        result = combine(replica, &flaw);
    if (result == MUSTER_OK) {
        result = model_step_take(&replica->aggregate, &replica->state, &replica->options.state_dir,
                                 &replica->candidate, &flaw);
        if (result == MUSTER_INVALID_ARGUMENT)
            error_prepend(&flaw, "the result overflows");
    }
    if (result != MUSTER_OK &&
        (result != MUSTER_INVALID_ARGUMENT || flaw.reason != MUSTER_REASON_NONE))
        return error_copy(error, &flaw);
    const muster_status status = agree_on_time(replica, error);
    if (status == MUSTER_OK && result == MUSTER_OK)
        rounds_aggregated(&replica->rounds, replica->now_ms);
    else if (status == MUSTER_OK)
        rounds_abandon(&replica->rounds, replica->now_ms, flaw.message);
    return status;
}

static int64_t choose_deadline_ms(const struct replica *replica)
{
    const int64_t now_ms = clock_now_ms();
    const int64_t due_ms = rounds_deadline_ms(&replica->rounds);
    if (replica->world == NULL)
        return due_ms;
    if (muster_comm_size(replica->world) == 1)
        return MIN(due_ms, now_ms + IDLE_PAUSE_MS);
    if (now_ms < replica->busy_ms + BUSY_FOR_MS)
        return now_ms + BUSY_PAUSE_MS;
    return now_ms + (replica->rounds.state == INSTANCE_RUNNING ? QUIET_PAUSE_MS : IDLE_PAUSE_MS);
}

muster_status replica_take_turn(struct replica *replica, int64_t *now_ms, muster_error *error)
{
    proposal_queue_take(replica->options.queue, choose_deadline_ms(replica), &replica->taken);
    const struct kept_model *latest = federation_state_latest(&replica->state);
    muster_status status = latest != NULL && atomic_exchange(&latest->model->is_suspect, false)
                               ? federation_state_verify_latest(&replica->state, error)
                               : MUSTER_OK;
    if (status == MUSTER_OK)
        status = exchange_and_apply_turns(replica, error);
    *now_ms = replica->now_ms;
    if (status != MUSTER_OK || replica->is_waiting)
        return status;
    rounds_tick(&replica->rounds, replica->now_ms);
    if (replica->rounds.phase == PHASE_AGGREGATE)
        status = aggregate(replica, error);
    *now_ms = replica->now_ms;
    return status == MUSTER_OK ? replica_publish(replica, error) : status;
}

bool replica_hold(struct replica *replica)
{
    replica->rounds.is_held = true;
    return replica->rounds.phase == PHASE_IDLE;
}

void replica_suspend(struct replica *replica, const char *reason)
{
    const struct federation_state *state = &replica->state;
    const uint64_t attempt = replica->stored.progress.attempt;
    if (replica->stored.is_under_way && replica->has_served && replica->lost.attempt != attempt) {
        const bool is_current = replica->rounds.current.attempt == attempt;
        replica->lost = is_current || state->history_count == 0
                            ? replica->rounds.current
                            : state->history[state->history_count - 1];
        replica->lost.has_succeeded = false;
        replica->lost.duration_ms = replica->now_ms - replica->rounds.begun_ms;
        text_escape(replica->lost.reason, sizeof replica->lost.reason, reason);
    }
    replica->world = NULL;
    replica->has_changed = false;
    replica->is_waiting = false;
    replica_drop_attempt(replica);
    federation_state_copy(&replica->state, &replica->stored);
    proposal_queue_close(replica->options.queue, reason, &replica->taken);
}
