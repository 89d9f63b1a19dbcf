#include "server/federation/core/rounds.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    LEAST_RETRY_MS = 100,
    DISABLED_RETRY_MS = 2000
};

struct client {
    struct list_entry entry;
    int answered; /* The last stage that the client answered, or 0. */
    int draws;
    uint64_t noise_id; /* The id of the last noise that it offered. */
    bool is_barred;
    char name[LIMIT_NAME_BYTES + 1];
};

static struct client *find(const struct client_table *admitted, const char *name)
{
    return INDEX_FIND(&admitted->by_name, name, struct client, name);
}

static void clear(struct client_table *admitted)
{
    for (struct client *client; (client = list_pop(&admitted->clients)) != NULL; free(client))
        index_remove(&admitted->by_name, client->name);
}

static enum stage first_stage(const struct plan_rules *rules)
{
    return rules->secure_threshold > 0 ? STAGE_KEYS : STAGE_UPDATE;
}

struct answer answer_of(enum verdict verdict, int64_t retry_ms, const char *format, ...)
{
    struct answer answer = {.verdict = verdict, .retry_ms = retry_ms};
    va_list arguments;
    va_start(arguments, format);
    char whole[2 * sizeof answer.message];
    vsnprintf(whole, sizeof whole, format, arguments);
    va_end(arguments);
    text_escape(answer.message, sizeof answer.message, whole);
    return answer;
}

struct outcome outcome_begin(uint64_t instance, uint64_t iteration, uint64_t attempt)
{
    return (struct outcome){.instance = instance,
                            .iteration = iteration,
                            .attempt = attempt,
                            .metrics = {{"loss"}, {"accuracy"}}};
}

void rounds_resume(struct rounds *rounds, const struct plan_rules *rules,
                   struct instance_progress progress)
{
    rounds_fini(rounds);
    *rounds = (struct rounds){
        .concluded = rounds->concluded,
        .context = rounds->context,
        .rules = *rules,
        .state = progress.state,
        .stage = first_stage(rules),
        .current = outcome_begin(progress.instance, progress.iteration + 1, progress.attempt),
    };
}

void rounds_fini(struct rounds *rounds)
{
    clear(&rounds->admitted);
    clear(&rounds->last_admitted);
}

int64_t rounds_deadline_ms(const struct rounds *rounds)
{
    if (rounds->phase == PHASE_IDLE || rounds->phase == PHASE_AGGREGATE)
        return DEADLINE_NEVER;
    if (rounds->phase == PHASE_START)
        return MIN(rounds->begun_ms + rounds->rules.start_window_ms, rounds->window_end_ms);
    return rounds->window_end_ms != DEADLINE_NEVER
               ? rounds->window_end_ms
               : rounds->start_closed_ms + rounds->rules.training_window_ms;
}

/* Guesses how long a client should wait for the attempt to be over. Most attempts end long before
 * their windows do. Even if this one ends at once, the client must be back within the next one's
 * start window. */
static int64_t guess_wait_ms(const struct rounds *rounds, int64_t now_ms)
{
    if (rounds->phase == PHASE_IDLE)
        return LEAST_RETRY_MS;
    const int64_t elapsed_ms = now_ms - rounds->begun_ms;
    const int64_t guess_ms = MAX(rounds->last_duration_ms - elapsed_ms, elapsed_ms / 4);
    const int64_t most_ms =
        MIN(rounds_deadline_ms(rounds) - now_ms, rounds->rules.start_window_ms / 2);
    return MAX(MIN(guess_ms, most_ms), LEAST_RETRY_MS);
}

static bool is_closed(const struct rounds *rounds, struct answer *out)
{
    if (rounds->state == INSTANCE_NONE)
        *out = answer_of(VERDICT_EARLY, DISABLED_RETRY_MS, "the server has no instance yet");
    else if (rounds->state == INSTANCE_DISABLED)
        *out = answer_of(VERDICT_DISABLED, DISABLED_RETRY_MS, "the instance is disabled");
    else if (rounds->state == INSTANCE_FINISHED &&
             rounds->current.iteration <= (uint64_t)rounds->rules.iterations)
        *out = answer_of(VERDICT_FINISHED, 0, "the instance has spent its privacy budget");
    else if (rounds->state == INSTANCE_FINISHED)
        *out =
            answer_of(VERDICT_FINISHED, 0, "the instance has finished its %" PRId64 " iterations",
                      rounds->rules.iterations);
    return rounds->state != INSTANCE_RUNNING;
}

static struct answer judge_start(const struct rounds *rounds, int64_t now_ms,
                                 const struct client *client)
{
    const struct outcome *current = &rounds->current;
    const int64_t wait_ms = guess_wait_ms(rounds, now_ms);
    struct answer answer;
    if (is_closed(rounds, &answer))
        return answer;
    if (rounds->phase == PHASE_IDLE && rounds->is_held)
        return answer_of(VERDICT_SAFE_MODE, SAFE_MODE_RETRY_MS, "the servers are scaling");
    if (rounds->phase > PHASE_UPDATE ||
        (client != NULL && (client->answered > 0 || client->is_barred)))
        return answer_of(VERDICT_EARLY, wait_ms,
                         "early: iteration %" PRIu64 " must end before the next begins",
                         current->iteration);
    if (client == NULL && current->admitted == rounds->rules.clients)
        return answer_of(VERDICT_SURPLUS, wait_ms,
                         "surplus: iteration %" PRIu64 " has its %" PRIu32 " clients",
                         current->iteration, current->admitted);
    if (rounds->phase == PHASE_UPDATE &&
        (client == NULL || rounds->stage != first_stage(&rounds->rules)))
        return answer_of(VERDICT_LATE, wait_ms,
                         "late: the start window of iteration %" PRIu64 " has closed",
                         current->iteration);
    answer = answer_of(VERDICT_ACCEPTED, 0, "admitted to iteration %" PRIu64, current->iteration);
    answer.is_repeat = client != NULL;
    return answer;
}

bool rounds_start(struct rounds *rounds, int64_t now_ms, const char *name, struct answer *out)
{
    *out = judge_start(rounds, now_ms, find(&rounds->admitted, name));
    out->attempt = rounds->current.attempt;
    if (out->verdict != VERDICT_ACCEPTED || out->is_repeat)
        return true;
    struct client *client = calloc(1, sizeof *client);
    if (client == NULL || !TEXT_COPY(client->name, name) ||
        !index_add(&rounds->admitted.by_name, client->name)) {
        free(client);
        return false;
    }
    list_append(&rounds->admitted.clients, &client->entry, client);
    rounds->current.admitted++;
    if (rounds->phase == PHASE_IDLE) {
        rounds->phase = PHASE_START;
        rounds->begun_ms = now_ms;
        rounds->window_end_ms = DEADLINE_NEVER;
    }
    return true;
}

static const struct {
    const char *name;
    const char *answers;
} stages[] = {
    [STAGE_KEYS] = {"keys", "clients' keys"},
    [STAGE_SHARES] = {"shares", "clients' shares"},
    [STAGE_UPDATE] = {"update", "updates"},
    [STAGE_SIGNATURES] = {"signatures", "signatures"},
    [STAGE_RECONSTRUCT] = {"reconstruction", "clients' shares"},
};

static struct answer judge_answer(struct rounds *rounds, int64_t now_ms, const char *name,
                                  uint64_t attempt, enum stage stage)
{
    const uint64_t present = rounds->current.attempt;
    const struct client *client = attempt == present       ? find(&rounds->admitted, name)
                                  : attempt + 1 == present ? find(&rounds->last_admitted, name)
                                                           : NULL;
    struct answer answer;
    if (client != NULL && client->answered >= (int)stage) {
        answer = answer_of(VERDICT_ACCEPTED, 0, "the %s was counted before",
                           stage == STAGE_UPDATE ? "update" : "note");
        answer.is_repeat = true;
        return answer;
    }
    if (is_closed(rounds, &answer))
        return answer;
    if (attempt < present)
        return answer_of(VERDICT_LATE, 0, "late: attempt %" PRIu64 " is over; start again",
                         attempt);
    if (client == NULL)
        return answer_of(VERDICT_EARLY, 0,
                         "early: client \"%s\" has not been admitted to attempt %" PRIu64
                         "; start first",
                         name, attempt);
    const enum stage due =
        client->answered > 0 ? (enum stage)(client->answered + 1) : first_stage(&rounds->rules);
    if (rounds->phase > PHASE_UPDATE || due < rounds->stage)
        return answer_of(VERDICT_LATE, guess_wait_ms(rounds, now_ms),
                         "late: the %s window of iteration %" PRIu64 " has closed",
                         stages[due].name, rounds->current.iteration);
    if (stage != rounds->stage)
        return answer_of(VERDICT_EARLY, LEAST_RETRY_MS,
                         "early: iteration %" PRIu64 " is in its %s round",
                         rounds->current.iteration, stages[rounds->stage].name);
    if (rounds->window_end_ms == DEADLINE_NEVER)
        rounds->window_end_ms = now_ms + rounds->rules.update_window_ms;
    return answer_of(VERDICT_PROCEED, 0, "send the data");
}

struct answer rounds_check(struct rounds *rounds, int64_t now_ms, const char *name,
                           uint64_t attempt)
{
    return judge_answer(rounds, now_ms, name, attempt, STAGE_UPDATE);
}

int rounds_count_draw(struct rounds *rounds, const char *name, uint64_t noise_id, int most)
{
    struct client *client = find(&rounds->admitted, name);
    if (noise_id != 0 && noise_id == client->noise_id)
        return client->draws;
    client->is_barred = client->draws >= most;
    if (client->is_barred)
        return 0;
    client->noise_id = noise_id;
    return ++client->draws;
}

struct answer rounds_post(struct rounds *rounds, int64_t now_ms, const char *name, uint64_t attempt,
                          enum stage stage)
{
    const struct answer answer = judge_answer(rounds, now_ms, name, attempt, stage);
    if (answer.verdict != VERDICT_PROCEED)
        return answer;
    find(&rounds->admitted, name)->answered = (int)stage;
    rounds->answers++;
    return answer_of(VERDICT_ACCEPTED, 0, "counted in iteration %" PRIu64,
                     rounds->current.iteration);
}

/* Finds or takes the slot for that metric. Returns NULL if all slots have other names. */
static struct metric *slot_for(struct outcome *outcome, const char *name)
{
    for (struct metric *slot = outcome->metrics; slot < outcome->metrics + METRIC_SLOTS; slot++) {
        if (slot->name[0] == '\0')
            TEXT_COPY(slot->name, name);
        if (strcmp(slot->name, name) == 0)
            return slot;
    }
    return NULL;
}

struct answer rounds_update(struct rounds *rounds, int64_t now_ms, const char *name,
                            uint64_t attempt, const struct contribution *contribution)
{
    const struct answer answer = rounds_post(rounds, now_ms, name, attempt, STAGE_UPDATE);
    if (answer.verdict != VERDICT_ACCEPTED || answer.is_repeat)
        return answer;
    const double weight = (double)contribution->samples;
    rounds->current.accepted++;
    rounds->current.samples += weight;
    for (size_t i = 0; i < contribution->metric_count; i++) {
        struct metric *mean = slot_for(&rounds->current, contribution->metrics[i].name);
        if (mean == NULL)
            continue;
        mean->weight += weight;
        mean->value += (contribution->metrics[i].value - mean->value) * (weight / mean->weight);
    }
    return answer;
}

void rounds_unmasked(struct rounds *rounds, double samples, const struct metric *metrics,
                     size_t metric_count)
{
    rounds->current.samples = samples;
    for (size_t i = 0; i < metric_count; i++) {
        struct metric *slot = slot_for(&rounds->current, metrics[i].name);
        if (slot != NULL)
            *slot = metrics[i];
    }
}

void rounds_reject(struct rounds *rounds, const char *name, uint64_t attempt)
{
    if (attempt == rounds->current.attempt && find(&rounds->admitted, name) != NULL &&
        rounds->current.rejected < UINT32_MAX)
        rounds->current.rejected++;
}

static void conclude(struct rounds *rounds, int64_t now_ms, bool has_succeeded)
{
    struct outcome outcome = rounds->current;
    outcome.has_succeeded = has_succeeded;
    outcome.duration_ms = now_ms - rounds->begun_ms;
    clear(&rounds->last_admitted);
    if (has_succeeded) {
        rounds->last_duration_ms = outcome.duration_ms;
        rounds->last_admitted.by_name = rounds->admitted.by_name;
        rounds->admitted.by_name = (struct index){0};
        LIST_EACH (struct client, client, &rounds->admitted.clients, entry)
            list_append(&rounds->last_admitted.clients, &client->entry, client);
    }
    clear(&rounds->admitted);
    if (has_succeeded && outcome.iteration >= (uint64_t)rounds->rules.iterations)
        rounds->state = INSTANCE_FINISHED;
    rounds->phase = PHASE_IDLE;
    rounds->stage = first_stage(&rounds->rules);
    rounds->answers = 0;
    rounds->current =
        outcome_begin(outcome.instance, outcome.iteration + has_succeeded, outcome.attempt + 1);
    rounds->concluded(rounds->context, &outcome);
}

void rounds_abandon(struct rounds *rounds, int64_t now_ms, const char *reason)
{
    if (rounds->phase == PHASE_IDLE)
        return;
    text_escape(rounds->current.reason, sizeof rounds->current.reason, reason);
    conclude(rounds, now_ms, false);
}

/* Once the updates are in, the later stages need only enough clients to unmask them. */
static int64_t threshold_of(const struct rounds *rounds)
{
    return rounds->stage > STAGE_UPDATE ? rounds->rules.secure_threshold : rounds->rules.threshold;
}

static void fall_short(struct rounds *rounds, int64_t now_ms, uint32_t count, const char *what,
                       const char *window, int64_t window_ms)
{
    char reason[sizeof rounds->current.reason] = "";
    text_append(reason, sizeof reason,
                "%" PRIu32 " of the %" PRId64 " %s needed came in the %s window of %s", count,
                threshold_of(rounds), what, window, text_duration(window_ms).text);
    rounds_abandon(rounds, now_ms, reason);
}

static void tick_start(struct rounds *rounds, int64_t now_ms)
{
    const struct plan_rules *rules = &rounds->rules;
    const uint32_t admitted = rounds->current.admitted;
    if (admitted < rules->clients && now_ms < rounds_deadline_ms(rounds))
        return;
    if (admitted < rules->threshold && now_ms < rounds->window_end_ms) {
        fall_short(rounds, now_ms, admitted, "clients", "start", rules->start_window_ms);
        return;
    }
    rounds->phase = PHASE_UPDATE;
    rounds->start_closed_ms = now_ms;
}

/* Clients train before they post their keys, and transfer a model in their update. The other stages
 * are quick. */
static int64_t window_of(const struct rounds *rounds)
{
    return rounds->stage == STAGE_KEYS || rounds->stage == STAGE_UPDATE
               ? rounds->rules.update_window_ms
               : rounds->rules.secure_window_ms;
}

static void tick_update(struct rounds *rounds, int64_t now_ms)
{
    const struct plan_rules *rules = &rounds->rules;
    const uint32_t asked =
        rounds->stage == first_stage(rules) ? rounds->current.admitted : rounds->last_answers;
    if (rounds->answers < asked && now_ms < rounds_deadline_ms(rounds))
        return;
    if (rounds->window_end_ms == DEADLINE_NEVER) {
        fall_short(rounds, now_ms, 0, stages[rounds->stage].answers, "training",
                   rules->training_window_ms);
    } else if (rounds->answers < threshold_of(rounds)) {
        fall_short(rounds, now_ms, rounds->answers, stages[rounds->stage].answers,
                   stages[rounds->stage].name, window_of(rounds));
    } else if (rules->secure_threshold == 0 || rounds->stage == STAGE_RECONSTRUCT) {
        rounds->phase = PHASE_AGGREGATE;
    } else {
        rounds->stage++;
        rounds->last_answers = rounds->answers;
        rounds->answers = 0;
        rounds->window_end_ms = now_ms + window_of(rounds);
    }
}

void rounds_tick(struct rounds *rounds, int64_t now_ms)
{
    if (rounds->phase == PHASE_START)
        tick_start(rounds, now_ms);
    if (rounds->phase == PHASE_UPDATE)
        tick_update(rounds, now_ms);
    if (rounds->phase == PHASE_REVIEW && now_ms >= rounds->window_end_ms) {
        char reason[96] = "";
        text_append(reason, sizeof reason, "no worker pushed metrics in the hybrid window of %s",
                    text_duration(rounds->rules.review_window_ms).text);
        rounds_abandon(rounds, now_ms, reason);
    }
}

void rounds_aggregated(struct rounds *rounds, int64_t now_ms)
{
    if (rounds->rules.review_window_ms == 0) {
        conclude(rounds, now_ms, true);
        return;
    }
    rounds->phase = PHASE_REVIEW;
    rounds->window_end_ms = now_ms + rounds->rules.review_window_ms;
}

struct answer rounds_check_review(const struct rounds *rounds, int64_t now_ms, uint64_t attempt)
{
    if (attempt < rounds->current.attempt)
        return answer_of(VERDICT_LATE, 0, "late: attempt %" PRIu64 " is over", attempt);
    if (attempt > rounds->current.attempt || rounds->phase != PHASE_REVIEW)
        return answer_of(VERDICT_EARLY, guess_wait_ms(rounds, now_ms),
                         "early: attempt %" PRIu64 " has no aggregate to review", attempt);
    return answer_of(VERDICT_PROCEED, 0, "send the data");
}

struct answer rounds_approve(struct rounds *rounds, int64_t now_ms, uint64_t attempt,
                             const struct metric *metrics, size_t metric_count)
{
    struct answer answer = rounds_check_review(rounds, now_ms, attempt);
    const bool is_repeat =
        attempt + 1 == rounds->current.attempt && rounds->last_admitted.clients.count > 0;
    if (answer.verdict != VERDICT_PROCEED && !is_repeat)
        return answer;
    answer = answer_of(VERDICT_ACCEPTED, 0, "the model is published");
    answer.is_repeat = is_repeat;
    if (is_repeat)
        return answer;
    for (size_t i = 0; i < metric_count; i++) {
        struct metric *slot = slot_for(&rounds->current, metrics[i].name);
        if (slot != NULL) {
            slot->value = metrics[i].value;
            slot->weight = 1;
        }
    }
    conclude(rounds, now_ms, true);
    return answer;
}

void rounds_enable(struct rounds *rounds, int64_t now_ms, bool is_enabled)
{
    rounds->state = is_enabled ? INSTANCE_RUNNING : INSTANCE_DISABLED;
    if (!is_enabled)
        rounds_abandon(rounds, now_ms, "the instance was disabled");
}
