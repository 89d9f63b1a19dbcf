/* Checks each answer of the rounds against the simulation's own record of what has happened. */
#include <math.h>
#include <string.h>

#include "common/base/clock.h"
#include "tests/rounds/sim.h"

static struct record *present(struct sim *sim)
{
    return &sim->invariants.records[sim->invariants.attempt];
}

static void open_record(struct sim *sim, uint64_t attempt)
{
    EXPECT(sim, attempt < MOST_ATTEMPTS);
    sim->invariants.attempt = attempt;
    *present(sim) = (struct record){.reviewed_loss = UNSET,
                                    .first_start_ms = UNSET,
                                    .first_update_ms = UNSET,
                                    .admissions_closed_ms = UNSET,
                                    .updates_closed_ms = UNSET,
                                    .aggregated_ms = UNSET};
}

struct update_totals {
    int64_t admitted;
    int64_t counted;
    double samples;
    double loss_sum;
    double loss_samples;
};

static struct update_totals add_up(const struct record *record)
{
    struct update_totals totals = {0};
    for (int i = 0; i < CLIENTS; i++) {
        const double samples = (double)record->updates[i].samples;
        totals.admitted += record->is_admitted[i];
        totals.counted += samples > 0;
        totals.samples += samples;
        if (record->updates[i].loss >= 0) {
            totals.loss_sum += samples * record->updates[i].loss;
            totals.loss_samples += samples;
        }
    }
    return totals;
}

static bool is_finished(const struct invariants *invariants)
{
    return invariants->successes == (uint64_t)invariants->rules.iterations;
}

static int64_t end_of(int64_t opened_ms, int64_t window_ms)
{
    return opened_ms == UNSET ? DEADLINE_NEVER : opened_ms + window_ms;
}

/* Returns the next time at which the clock alone would change something. */
static int64_t next_due_ms(struct sim *sim)
{
    const struct plan_rules *rules = &sim->invariants.rules;
    const struct record *record = present(sim);
    const int64_t updates_end_ms = end_of(record->first_update_ms, rules->update_window_ms);
    if (record->updates_closed_ms != UNSET)
        return end_of(record->aggregated_ms, rules->review_window_ms);
    if (record->admissions_closed_ms == UNSET)
        return MIN(end_of(record->first_start_ms, rules->start_window_ms), updates_end_ms);
    if (record->first_update_ms == UNSET)
        return end_of(record->admissions_closed_ms, rules->training_window_ms);
    return updates_end_ms;
}

static void compare_counts(struct sim *sim, const struct outcome *outcome)
{
    const struct record *record = present(sim);
    const struct update_totals totals = add_up(record);
    const struct metric *loss = &outcome->metrics[METRIC_LOSS];
    EXPECT(sim, outcome->instance == sim->invariants.instance);
    EXPECT(sim, outcome->iteration == sim->invariants.successes + 1);
    EXPECT(sim, outcome->attempt == sim->invariants.attempt);
    EXPECT(sim, outcome->admitted == totals.admitted && outcome->accepted == totals.counted);
    EXPECT(sim, outcome->rejected == record->rejections && outcome->samples == totals.samples);
    EXPECT(sim, outcome->metrics[METRIC_ACCURACY].weight == 0);
    if (record->reviewed_loss >= 0)
        EXPECT(sim, loss->weight > 0 && loss->value == record->reviewed_loss);
    else if (totals.loss_samples > 0)
        EXPECT(sim, loss->weight > 0 &&
                        fabs(loss->value - totals.loss_sum / totals.loss_samples) < 1e-12);
    else
        EXPECT(sim, loss->weight == 0);
}

/* Expects the attempt to end. `reason` is part of the failure's reason, or NULL for a success. */
static void expect_end(struct sim *sim, const char *reason)
{
    const struct outcome *outcome = &sim->conclusion;
    struct record *record = present(sim);
    EXPECT(sim, sim->has_conclusion);
    sim->has_conclusion = false;
    compare_counts(sim, outcome);
    record->has_succeeded = reason == NULL;
    EXPECT(sim, outcome->has_succeeded == record->has_succeeded);
    EXPECT(sim, reason != NULL ? strstr(outcome->reason, reason) != NULL : !outcome->reason[0]);
    EXPECT(sim, outcome->duration_ms == sim->now_ms - record->first_start_ms);
    sim->invariants.successes += record->has_succeeded;
    open_record(sim, sim->invariants.attempt + 1);
}

static void expect_shortfall(struct sim *sim, enum situation situation, const char *reason)
{
    sim->coverage[situation]++;
    expect_end(sim, reason);
}

void invariants_resume(struct sim *sim, const struct plan_rules *rules,
                       struct instance_progress progress)
{
    struct invariants *invariants = &sim->invariants;
    invariants->rules = *rules;
    invariants->instance = progress.instance;
    invariants->successes = progress.iteration;
    invariants->first_remembered = progress.attempt;
    invariants->is_disabled = progress.state == INSTANCE_DISABLED;
    invariants->is_held = false;
    open_record(sim, progress.attempt);
}

static bool expect_if_closed(struct sim *sim, const struct answer *answer)
{
    if (is_finished(&sim->invariants))
        EXPECT(sim, answer->verdict == VERDICT_FINISHED && answer->retry_ms == 0);
    else if (sim->invariants.is_disabled)
        EXPECT(sim, answer->verdict == VERDICT_DISABLED && answer->retry_ms > 0);
    return is_finished(&sim->invariants) || sim->invariants.is_disabled;
}

/* A refused client must get the right verdict, and a time to retry at which it neither spins nor
 * misses the next admissions. */
static void expect_turned_away(struct sim *sim, const struct answer *answer, enum verdict verdict,
                               const char *word)
{
    EXPECT(sim, answer->verdict == verdict && !answer->is_repeat);
    EXPECT(sim, strstr(answer->message, word) == answer->message);
    EXPECT(sim, answer->retry_ms >= 100);
    EXPECT(sim, answer->retry_ms <= MAX(100, next_due_ms(sim) - sim->now_ms));
    EXPECT(sim, answer->retry_ms < sim->invariants.rules.start_window_ms);
}

void invariants_start(struct sim *sim, int client, const struct answer *answer)
{
    struct record *record = present(sim);
    EXPECT(sim, answer->attempt == sim->invariants.attempt);
    if (expect_if_closed(sim, answer))
        return;
    if (record->updates_closed_ms != UNSET || record->updates[client].samples > 0) {
        sim->coverage[SITUATION_EARLY_START]++;
        expect_turned_away(sim, answer, VERDICT_EARLY, "early");
    } else if (record->is_admitted[client]) {
        EXPECT(sim, answer->verdict == VERDICT_ACCEPTED && answer->is_repeat);
    } else if (add_up(record).admitted == sim->invariants.rules.clients) {
        sim->coverage[SITUATION_SURPLUS]++;
        expect_turned_away(sim, answer, VERDICT_SURPLUS, "surplus");
    } else if (record->admissions_closed_ms != UNSET) {
        sim->coverage[SITUATION_LATE_START]++;
        expect_turned_away(sim, answer, VERDICT_LATE, "late");
    } else if (record->first_start_ms == UNSET && sim->invariants.is_held) {
        sim->coverage[SITUATION_SAFE_MODE]++;
        EXPECT(sim, answer->verdict == VERDICT_SAFE_MODE && answer->retry_ms > 0);
    } else {
        EXPECT(sim, answer->verdict == VERDICT_ACCEPTED && !answer->is_repeat);
        record->is_admitted[client] = true;
        if (record->first_start_ms == UNSET)
            record->first_start_ms = sim->now_ms;
    }
}

/* Returns the record of that attempt if it is the previous one and its model was published. */
static const struct record *published(const struct invariants *invariants, uint64_t attempt)
{
    const bool is_known =
        attempt + 1 == invariants->attempt && attempt >= invariants->first_remembered;
    return is_known && invariants->records[attempt].has_succeeded ? &invariants->records[attempt]
                                                                  : NULL;
}

void invariants_update(struct sim *sim, int client, uint64_t attempt,
                       const struct sent_update *update, const struct answer *answer)
{
    struct record *record = present(sim);
    const bool is_present = attempt == sim->invariants.attempt;
    const struct record *meant = is_present ? record : published(&sim->invariants, attempt);
    if (meant != NULL && meant->updates[client].samples > 0) {
        sim->coverage[is_present ? SITUATION_REPEAT : SITUATION_REPEAT_AFTERWARDS]++;
        EXPECT(sim, answer->verdict == VERDICT_ACCEPTED && answer->is_repeat);
        return;
    }
    EXPECT(sim, !answer->is_repeat);
    if (expect_if_closed(sim, answer))
        return;
    if (attempt < sim->invariants.attempt) {
        EXPECT(sim, answer->verdict == VERDICT_LATE && answer->retry_ms == 0);
    } else if (!is_present || !record->is_admitted[client]) {
        sim->coverage[SITUATION_EARLY_UPDATE]++;
        EXPECT(sim, answer->verdict == VERDICT_EARLY);
    } else if (record->updates_closed_ms != UNSET) {
        sim->coverage[SITUATION_LATE_UPDATE]++;
        expect_turned_away(sim, answer, VERDICT_LATE, "late");
    } else {
        EXPECT(sim, answer->verdict == (update != NULL ? VERDICT_ACCEPTED : VERDICT_PROCEED));
        if (record->first_update_ms == UNSET)
            record->first_update_ms = sim->now_ms;
        if (update != NULL)
            record->updates[client] = *update;
    }
}

void invariants_reject(struct sim *sim, int client, uint64_t attempt)
{
    present(sim)->rejections +=
        attempt == sim->invariants.attempt && present(sim)->is_admitted[client];
}

void invariants_tick(struct sim *sim)
{
    const struct plan_rules *rules = &sim->invariants.rules;
    struct record *record = present(sim);
    const struct update_totals totals = add_up(record);
    if (record->admissions_closed_ms == UNSET &&
        (totals.admitted == rules->clients || sim->now_ms >= next_due_ms(sim))) {
        record->admissions_closed_ms = sim->now_ms;
        if (totals.admitted < rules->threshold && sim->now_ms < next_due_ms(sim)) {
            expect_shortfall(sim, SITUATION_TOO_FEW_CLIENTS, "start window");
            return;
        }
    }
    const bool is_due = sim->now_ms >= next_due_ms(sim);
    const bool takes_updates =
        record->admissions_closed_ms != UNSET && record->updates_closed_ms == UNSET;
    if (!is_due && !(takes_updates && totals.counted == totals.admitted))
        return;
    if (!takes_updates) {
        expect_shortfall(sim, SITUATION_NO_REVIEW, "hybrid window");
    } else if (record->first_update_ms == UNSET) {
        expect_shortfall(sim, SITUATION_NO_UPDATE, "training window");
    } else if (totals.counted < rules->threshold) {
        expect_shortfall(sim, SITUATION_TOO_FEW_UPDATES, "update window");
    } else {
        sim->coverage[SITUATION_STRAGGLERS_LEFT] += totals.counted < totals.admitted;
        record->updates_closed_ms = sim->now_ms;
    }
}

void invariants_aggregated(struct sim *sim)
{
    present(sim)->aggregated_ms = sim->now_ms;
    if (sim->invariants.rules.review_window_ms == 0)
        expect_end(sim, NULL);
}

static bool is_under_review(struct sim *sim, uint64_t attempt)
{
    return attempt == sim->invariants.attempt && present(sim)->aggregated_ms != UNSET;
}

void invariants_pull(struct sim *sim, uint64_t attempt, const struct answer *answer)
{
    if (is_under_review(sim, attempt))
        EXPECT(sim, answer->verdict == VERDICT_PROCEED);
    else if (attempt < sim->invariants.attempt)
        EXPECT(sim, answer->verdict == VERDICT_LATE);
    else
        expect_turned_away(sim, answer, VERDICT_EARLY, "early");
}

void invariants_approve(struct sim *sim, uint64_t attempt, double loss, const struct answer *answer)
{
    if (published(&sim->invariants, attempt) != NULL) {
        EXPECT(sim, answer->verdict == VERDICT_ACCEPTED && answer->is_repeat);
    } else if (is_under_review(sim, attempt)) {
        sim->coverage[SITUATION_APPROVAL]++;
        EXPECT(sim, answer->verdict == VERDICT_ACCEPTED && !answer->is_repeat);
        present(sim)->reviewed_loss = loss;
        expect_end(sim, NULL);
    } else {
        invariants_pull(sim, attempt, answer);
    }
}

void invariants_abandon(struct sim *sim, const char *reason)
{
    if (present(sim)->first_start_ms != UNSET)
        expect_end(sim, reason);
}

void invariants_inspect(struct sim *sim)
{
    const struct rounds *rounds = &sim->rounds;
    const struct record *record = present(sim);
    const int rounds_begun =
        (record->first_start_ms != UNSET) + (record->admissions_closed_ms != UNSET) +
        (record->updates_closed_ms != UNSET) + (record->aggregated_ms != UNSET);
    EXPECT(sim, !sim->has_conclusion);
    EXPECT(sim, (int)rounds->phase == rounds_begun);
    EXPECT(sim, rounds->state == (is_finished(&sim->invariants) ? INSTANCE_FINISHED
                                  : sim->invariants.is_disabled ? INSTANCE_DISABLED
                                                                : INSTANCE_RUNNING));
    EXPECT(sim, rounds_deadline_ms(rounds) == next_due_ms(sim));
    compare_counts(sim, &rounds->current);
}
