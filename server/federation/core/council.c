/* The council's turns. */
#include "server/federation/core/council_parts.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/federated/tensor_roles.h"
#include "common/rpc/message.h"
#include "server/federation/core/archive.h"
#include "server/federation/core/metrics_file.h"

/* No turn begins until every server comes to it, so these are what a request may wait. */
enum {
    BUSY_PAUSE_MS = 2,
    QUIET_PAUSE_MS = 25,
    IDLE_PAUSE_MS = 100,
    BUSY_FOR_MS = 250
};

void council_drop_attempt(struct council *council)
{
    model_release(council->candidate.model);
    model_release(council->candidate.moments);
    council->candidate = (struct candidate){0};
    board_release(council->board);
    council->board = NULL;
    council->charged_draws = 0;
}

void council_charge(struct council *council, int draws)
{
    const double mu = council->ledger.plan.terms.privacy.mu;
    for (; council->charged_draws < draws; council->charged_draws++) {
        council->ledger.privacy_loss += mu * mu;
        council->has_changed = true;
    }
}

muster_status council_check_durable(const struct plan *plan, bool is_durable, muster_error *error)
{
    if (is_durable || plan->terms.privacy.max_epsilon == 0)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "plan: differential_privacy.max_epsilon needs a server with --state, or a "
                     "restart would forget what has been spent");
}

void council_log_outcome(struct council *council, const struct outcome *outcome)
{
    char loss[40] = "";
    if (outcome->metrics[METRIC_LOSS].weight > 0)
        text_append(loss, sizeof loss, ", loss %.4g", outcome->metrics[METRIC_LOSS].value);
    if (outcome->has_succeeded)
        log_write(council->options.log, LOG_LEVEL_INFO,
                  "iteration %" PRIu64 " succeeded in %s: %" PRIu32 " updates from %" PRIu32
                  " clients%s",
                  outcome->iteration, text_duration(outcome->duration_ms).text, outcome->accepted,
                  outcome->admitted, loss);
    else
        log_write(council->options.log, LOG_LEVEL_WARNING, "iteration %" PRIu64 " failed: %s",
                  outcome->iteration, outcome->reason);
}

static void on_concluded(void *context, const struct outcome *concluded)
{
    struct council *council = context;
    struct ledger *ledger = &council->ledger;
    struct outcome outcome = *concluded;
    outcome.end_time_ms = council->calendar_ms;
    ledger->standing.state = council->rounds.state;
    ledger_record(ledger, &outcome);
    council->rounds.state = ledger->standing.state;
    ledger->standing.attempt = outcome.attempt + 1;
    ledger->is_under_way = false;
    council->has_changed = true;
    if (outcome.has_succeeded) {
        ledger->standing.iteration = outcome.iteration;
        ledger_keep(ledger, model_hold(council->candidate.model), (uint64_t)council->calendar_ms);
        model_release(ledger->moments);
        ledger->moments = model_hold(council->candidate.moments);
        ledger->optimizer_steps += ledger->moments != NULL;
    }
    council_drop_attempt(council);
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
static muster_status check_unused_plan(const struct council *council, muster_error *error)
{
    const char *path = council->options.plan_path;
    const struct ledger *ledger = &council->ledger;
    const char *missing = find_missing_protection(&council->plan.terms, &ledger->plan.terms);
    if (missing != NULL && ledger->standing.instance == 1 &&
        ledger->standing.state != INSTANCE_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "plan %.200s asks for %s, which the instance in the state does not have; "
                         "start without --plan, and use `muster fl new --plan`",
                         path, missing);
    if (strcmp(council->plan.text, ledger->plan.text) != 0)
        log_write(council->options.log, LOG_LEVEL_WARNING,
                  "%s is not used, since the state has an instance with another plan; to change "
                  "that, use `muster fl new --plan`",
                  path);
    return MUSTER_OK;
}

static muster_status read_plan(struct council *council, muster_error *error)
{
    const char *path = council->options.plan_path;
    struct path model;
    muster_status status = plan_read(path, &council->plan, &model, error);
    if (status != MUSTER_OK)
        return status;
    if (council->ledger.kept_count > 0)
        return check_unused_plan(council, error);
    if (council_check_durable(&council->plan, council->options.workshop.is_durable, error) !=
        MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (model.text[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "plan %s: model is missing: expected the path of a safetensors file",
                         path);
    if (model_open(model.text, &council->initial, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "plan %s: model", path);
    status = tensor_roles_mark(&council->plan, &council->initial->layout, error);
    if (status == MUSTER_OK && model_check(council->initial, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "plan %s: model %s", path, model.text);
    return status;
}

static muster_status load(struct council *council, muster_error *error)
{
    const struct council_options *options = &council->options;
    const struct ledger *stored = &council->stored;
    const muster_status status =
        archive_load(&options->workshop, options->log, &council->stored, error);
    ledger_copy(&council->ledger, stored);
    council->server_id = stored->server_id;
    if (status != MUSTER_OK)
        return status;
    if (council->server_id == 0 && !random_fill(&council->server_id, sizeof council->server_id))
        return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    const struct present_server own = {council->server_id, "", true};
    if (options->stands_alone && options->recovered_term != stored->membership.term &&
        membership_check_present(&stored->membership, &own, 1, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_FAILED_PRECONDITION,
                          "%.200s was one of several servers' states",
                          options->workshop.directory.text);
    return MUSTER_OK;
}

muster_status council_new(const struct council_options *options, struct council **out,
                          muster_error *error)
{
    struct council *council = *out = calloc(1, sizeof *council);
    if (council == NULL)
        return error_no_memory(error);
    council->options = *options;
    council->rounds = (struct rounds){on_concluded, council};
    muster_status status = load(council, error);
    if (status == MUSTER_OK && options->plan_path != NULL)
        status = read_plan(council, error);
    if (status != MUSTER_OK) {
        council_free(council);
        *out = NULL;
    }
    return status;
}

void council_free(struct council *council)
{
    if (council == NULL)
        return;
    council_drop_attempt(council);
    aggregate_fini(&council->aggregate);
    changes_fini(&council->changes);
    rounds_fini(&council->rounds);
    ledger_clear(&council->ledger);
    ledger_clear(&council->stored);
    model_release(council->initial);
    free(council);
}

/* Also the barrier behind which the answers wait. Each server has computed the model by itself. */
static muster_status compare_models(const struct council *council, muster_error *error)
{
    const struct checksum *own = &ledger_latest(&council->ledger)->checksum;
    struct checksum all[LIMIT_SERVERS];
    const muster_status status =
        muster_allgather(council->world, own, all, sizeof *own, MUSTER_U8, error);
    for (int32_t rank = 0; status == MUSTER_OK && rank < muster_comm_size(council->world); rank++) {
        if (!checksum_equals(&all[rank], own))
            return error_set(error, MUSTER_INTERNAL, "server %d has computed another model", rank);
    }
    return status;
}

static muster_status store(struct council *council, muster_error *error)
{
    const struct ledger *ledger = &council->ledger;
    const struct ledger *before = &council->stored;
    const uint64_t known =
        before->history_count > 0 ? before->history[before->history_count - 1].attempt : 0;
    council->ledger.revision++;
    muster_status status = ledger_seal(&council->ledger, error);
    if (status == MUSTER_OK && before->kept_count == 0)
        status = archive_store_empty(&council->options.workshop, ledger, error);
    if (status == MUSTER_OK)
        status = archive_store(&council->options.workshop, ledger, error);
    if (status != MUSTER_OK)
        return status;
    for (size_t i = 0; i < ledger->history_count; i++) {
        if (ledger->history[i].attempt > known && before->kept_count > 0)
            council_log_outcome(council, &ledger->history[i]);
    }
    if (ledger->standing.state == INSTANCE_FINISHED && before->standing.state != INSTANCE_FINISHED)
        log_write(council->options.log, LOG_LEVEL_INFO, "instance %" PRIu64 " has finished%s",
                  ledger->standing.instance,
                  ledger->standing.iteration < (uint64_t)ledger->plan.rules.iterations
                      ? ": its privacy budget is spent"
                      : "");
    ledger_copy(&council->stored, ledger);
    muster_error warning;
    if (metrics_file_append(&council->options.workshop, ledger, &warning) != MUSTER_OK)
        log_write(council->options.log, LOG_LEVEL_WARNING, "%s", warning.message);
    return council->world != NULL ? compare_models(council, error) : MUSTER_OK;
}

muster_status council_settle(struct council *council, muster_error *error)
{
    const struct rounds *rounds = &council->rounds;
    const muster_status status = council->has_changed ? store(council, error) : MUSTER_OK;
    if (status != MUSTER_OK)
        return status;
    const int64_t deadline_ms = rounds_deadline_ms(rounds);
    const struct view view = {
        .servers = MAX(muster_comm_size(council->world), 1),
        .phase = rounds->phase,
        .stage = rounds->stage,
        .answers = rounds->answers,
        .is_held = rounds->is_held,
        .current = rounds->current,
        .begun_ms = rounds->begun_ms + council->skew_ms,
        .round_end_ms = deadline_ms != DEADLINE_NEVER ? deadline_ms + council->skew_ms : 0,
        .candidate = council->candidate.model,
        .board = council->board,
    };
    desk_post(council->options.desk, &council->taken, &view,
              council->has_changed ? &council->ledger : NULL);
    council->has_changed = false;
    return MUSTER_OK;
}

static bool write_turn(const struct council *council, struct buffer *to)
{
    ProtobufCBinaryData proposals[LIMIT_TURN_PROPOSALS];
    Muster__V1__Turn turn = MUSTER__V1__TURN__INIT;
    turn.now_ms = clock_now_ms();
    turn.calendar_ms = turn.now_ms + clock_calendar_offset_ms();
    turn.proposals = proposals;
    LIST_EACH (const struct proposal, proposal, &council->taken, entry)
        proposals[turn.n_proposals++] = (ProtobufCBinaryData){
            buffer_size(&proposal->bytes), (uint8_t *)buffer_data(&proposal->bytes)};
    return message_encode(&turn.base, to);
}

static muster_status hear(struct council *council, const ProtobufCBinaryData *bytes,
                          struct motion *motion, muster_error *error)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *message;
    muster_status status = message_decode(&muster__v1__proposal__descriptor, bytes->data,
                                          bytes->len, &arena, &message, error);
    if (status == MUSTER_OK) {
        motion->message = (const Muster__V1__Proposal *)message;
        status = council_apply(council, motion, error);
    }
    arena_fini(&arena);
    council->busy_ms = clock_now_ms();
    if (motion->own != NULL) {
        motion->own->answer = motion->answer;
        motion->own->refusal = motion->refusal;
        /* Here, since freeing a large file takes a while. */
        model_release(motion->own->upload);
        motion->own->upload = NULL;
    }
    return status;
}

static muster_status hear_server(struct council *council, int32_t rank,
                                 const Muster__V1__Turn *turn, muster_error *error)
{
    const bool is_own = rank == MAX(muster_comm_rank(council->world), 0);
    struct proposal *own = is_own ? list_first(&council->taken) : NULL;
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < turn->n_proposals; i++) {
        status =
            hear(council, &turn->proposals[i], &(struct motion){.origin = rank, .own = own}, error);
        own = own != NULL ? list_next(&own->entry) : NULL;
    }
    return status;
}

static muster_status hear_turns(struct council *council, const uint8_t *bytes,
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
            council->now_ms = turns[0]->now_ms;
            council->calendar_ms = turns[0]->calendar_ms;
        }
    }
    /* Each is heard first as often, or the first server's clients would take every place. */
    const uint64_t first = council->rounds.current.attempt;
    for (int32_t i = 0; status == MUSTER_OK && i < count; i++) {
        const int32_t rank = (int32_t)((first + (uint64_t)i) % (uint64_t)count);
        status = hear_server(council, rank, turns[rank], error);
    }
    arena_fini(&arena);
    return status;
}

static muster_status hear_all(struct council *council, muster_error *error)
{
    struct buffer own = {0};
    muster_gathered *all = NULL;
    muster_status status = write_turn(council, &own) ? MUSTER_OK : error_no_memory(error);
    if (status == MUSTER_OK && council->world == NULL)
        status = hear_turns(council, buffer_data(&own), (size_t[]){0, buffer_size(&own)}, 1, error);
    else if (status == MUSTER_OK)
        status = muster_allgather_bytes(council->world, buffer_data(&own), buffer_size(&own), &all,
                                        error);
    const int64_t heard_ms = clock_now_ms();
    if (status == MUSTER_OK && all != NULL)
        status =
            hear_turns(council, all->data, all->offsets, muster_comm_size(council->world), error);
    council->skew_ms = muster_comm_rank(council->world) > 0 ? heard_ms - council->now_ms : 0;
    muster_gathered_free(all);
    buffer_fini(&own);
    return status;
}

/* The time that it took counts for the iteration's duration, and not against the review's window.
 */
static muster_status agree_on_time(struct council *council, muster_error *error)
{
    int64_t now_ms = clock_now_ms();
    const muster_status status =
        council->world != NULL ? muster_broadcast(council->world, &now_ms, 1, MUSTER_I64, 0, error)
                               : MUSTER_OK;
    council->calendar_ms += now_ms - council->now_ms;
    council->now_ms = now_ms;
    return status;
}

static muster_status combine(struct council *council, muster_error *error)
{
    const struct terms *terms = &council->ledger.plan.terms;
    if (terms->text[0] == '\0')
        return aggregate_combine(&council->aggregate,
                                 &ledger_latest(&council->ledger)->model->layout, council->world,
                                 error);
    const struct closing closing = {council->world, council->options.log, council->board,
                                    council->rounds.current.accepted};
    struct totals totals;
    const muster_status status = changes_close(&council->changes, &closing, &totals, error);
    if (status != MUSTER_OK)
        return status;
    council_charge(council, terms->privacy.noise == NOISE_ON_AGGREGATE);
    rounds_unmasked(&council->rounds, totals.samples, totals.metrics, totals.metric_count);
    return MUSTER_OK;
}

/* What is wrong with the clients' input is so on every server, and fails only the attempt. */
static muster_status aggregate(struct council *council, muster_error *error)
{
    muster_error flaw;
    muster_status result = ledger_verify_latest(&council->ledger, &flaw);
    if (result == MUSTER_OK)
        result = combine(council, &flaw);
    if (result == MUSTER_OK) {
        result = model_step_take(&council->aggregate, &council->ledger, &council->options.workshop,
                                 &council->candidate, &flaw);
        if (result == MUSTER_INVALID_ARGUMENT)
            error_prepend(&flaw, "the result overflows");
    }
    if (result != MUSTER_OK &&
        (result != MUSTER_INVALID_ARGUMENT || flaw.reason != MUSTER_REASON_NONE))
        return error_copy(error, &flaw);
    const muster_status status = agree_on_time(council, error);
    if (status == MUSTER_OK && result == MUSTER_OK)
        rounds_aggregated(&council->rounds, council->now_ms);
    else if (status == MUSTER_OK)
        rounds_abandon(&council->rounds, council->now_ms, flaw.message);
    return status;
}

static int64_t choose_deadline_ms(const struct council *council)
{
    const int64_t now_ms = clock_now_ms();
    const int64_t due_ms = rounds_deadline_ms(&council->rounds);
    if (council->world == NULL)
        return due_ms;
    if (muster_comm_size(council->world) == 1)
        return MIN(due_ms, now_ms + IDLE_PAUSE_MS);
    if (now_ms < council->busy_ms + BUSY_FOR_MS)
        return now_ms + BUSY_PAUSE_MS;
    return now_ms + (council->rounds.state == INSTANCE_RUNNING ? QUIET_PAUSE_MS : IDLE_PAUSE_MS);
}

muster_status council_turn(struct council *council, int64_t *now_ms, muster_error *error)
{
    desk_take(council->options.desk, choose_deadline_ms(council), &council->taken);
    const struct kept_model *latest = ledger_latest(&council->ledger);
    muster_status status = latest != NULL && atomic_exchange(&latest->model->is_suspect, false)
                               ? ledger_verify_latest(&council->ledger, error)
                               : MUSTER_OK;
    if (status == MUSTER_OK)
        status = hear_all(council, error);
    *now_ms = council->now_ms;
    if (status != MUSTER_OK || council->is_waiting)
        return status;
    rounds_tick(&council->rounds, council->now_ms);
    if (council->rounds.phase == PHASE_AGGREGATE)
        status = aggregate(council, error);
    *now_ms = council->now_ms;
    return status == MUSTER_OK ? council_settle(council, error) : status;
}

bool council_hold(struct council *council)
{
    council->rounds.is_held = true;
    return council->rounds.phase == PHASE_IDLE;
}

void council_adjourn(struct council *council, const char *reason)
{
    const struct ledger *ledger = &council->ledger;
    const uint64_t attempt = council->stored.standing.attempt;
    if (council->stored.is_under_way && council->has_served && council->lost.attempt != attempt) {
        const bool is_current = council->rounds.current.attempt == attempt;
        council->lost = is_current || ledger->history_count == 0
                            ? council->rounds.current
                            : ledger->history[ledger->history_count - 1];
        council->lost.has_succeeded = false;
        council->lost.duration_ms = council->now_ms - council->rounds.begun_ms;
        text_escape(council->lost.reason, sizeof council->lost.reason, reason);
    }
    council->world = NULL;
    council->has_changed = false;
    council->is_waiting = false;
    council_drop_attempt(council);
    ledger_copy(&council->ledger, &council->stored);
    desk_close(council->options.desk, reason, &council->taken);
}
