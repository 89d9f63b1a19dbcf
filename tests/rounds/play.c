/* Plays a transcript against the federated rounds, and prints it again with what happened. Lines
 * that start with "> TIME VERB" are the input, and "#" starts a comment. Like a server, it ticks
 * after each request and at each deadline. A verb that ends in "+" shares its turn with the next
 * line: there is no tick between them, nor any at a deadline before them. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "server/federation/core/rounds.h"
#include "tests/support/unit.h"
#include "tests/support/words.h"

static struct plan plan;
static struct rounds rounds;
static enum phase printed_phase;
static enum stage printed_stage;
static int64_t printed_deadline_ms;
static bool is_within_turn;

static void on_concluded(UNUSED void *context, const struct outcome *outcome)
{
    printf("iteration %" PRIu64 ", attempt %" PRIu64 ": %s after %" PRId64 " ms%s%s\n",
           outcome->iteration, outcome->attempt, outcome->has_succeeded ? "succeeded" : "failed",
           outcome->duration_ms, outcome->reason[0] != '\0' ? ": " : "", outcome->reason);
    printf("  admitted %" PRIu32 ", accepted %" PRIu32 ", rejected %" PRIu32 ", samples %.0f",
           outcome->admitted, outcome->accepted, outcome->rejected, outcome->samples);
    for (size_t i = 0; i < METRIC_SLOTS; i++) {
        if (outcome->metrics[i].weight > 0)
            printf(", %s %g", outcome->metrics[i].name, outcome->metrics[i].value);
    }
    printf("\n%s", rounds.state == INSTANCE_FINISHED ? "the instance has finished\n" : "");
    printed_phase = PHASE_IDLE;
}

static const char *const stages[] = {"", "keys", "shares", "update", "sign", "reveal"};

static enum stage stage_of(const char *verb)
{
    size_t stage = COUNT_OF(stages) - 1;
    while (stage > 0 && strcmp(stages[stage], verb) != 0)
        stage--;
    return (enum stage)stage;
}

static void print_round(void)
{
    static const char *const names[] = {"", "start", "update", "aggregate", "review"};
    const int64_t deadline_ms = rounds_deadline_ms(&rounds);
    if (rounds.phase == PHASE_IDLE ||
        (rounds.phase == printed_phase && rounds.stage == printed_stage &&
         deadline_ms == printed_deadline_ms))
        return;
    printed_phase = rounds.phase;
    printed_stage = rounds.stage;
    printed_deadline_ms = deadline_ms;
    printf("round: %s", rounds.phase == PHASE_UPDATE ? stages[rounds.stage] : names[rounds.phase]);
    if (deadline_ms != DEADLINE_NEVER)
        printf(", until %" PRId64, deadline_ms);
    printf("\n");
}

static void print_answer(const char *who, struct answer answer)
{
    static const char *const names[] = {"",     "ACCEPTED", "PROCEED",   "PENDING",  "EARLY",
                                        "LATE", "SURPLUS",  "SAFE_MODE", "DISABLED", "FINISHED"};
    printf("%s <- %s%s", who, names[answer.verdict], answer.is_repeat ? " again" : "");
    if (answer.retry_ms > 0)
        printf(", back in %" PRId64 " ms", answer.retry_ms);
    printf(": %s\n", answer.message);
}

/* Reads each word of the form NAME:VALUE as a metric. */
static size_t read_metrics(const struct words *words, struct metric out[LIMIT_METRICS])
{
    size_t count = 0;
    for (int i = 0; i < words->count; i++) {
        const char *colon = strchr(words->items[i], ':');
        if (colon == NULL)
            continue;
        REQUIRE(count < LIMIT_METRICS);
        out[count] = (struct metric){.value = strtod(colon + 1, NULL)};
        snprintf(out[count++].name, sizeof out->name, "%.*s", (int)(colon - words->items[i]),
                 words->items[i]);
    }
    return count;
}

static void resume(const struct words *words)
{
    const struct instance_progress progress = {
        .state = INSTANCE_RUNNING,
        .instance = 1,
        .iteration = (uint64_t)words_number(words, "done", 0),
        .attempt = (uint64_t)words_number(words, "attempt", 1)};
    rounds_resume(&rounds, &plan.rules, progress);
    printed_phase = PHASE_IDLE;
}

static bool play_caller(const char *verb, const struct words *words, int64_t now_ms)
{
    const char *who = words_at(words, 3);
    const uint64_t attempt =
        (uint64_t)words_number(words, "attempt", (int64_t)rounds.current.attempt);
    struct metric metrics[LIMIT_METRICS];
    const struct contribution given = {words_number(words, "samples", 1), metrics,
                                       read_metrics(words, metrics)};
    struct answer answer;
    if (strcmp(verb, "start") == 0)
        REQUIRE(rounds_start(&rounds, now_ms, who, &answer));
    else if (strcmp(verb, "check") == 0)
        answer = rounds_check(&rounds, now_ms, who, attempt);
    else if (strcmp(verb, "update") == 0)
        answer = rounds_update(&rounds, now_ms, who, attempt, &given);
    else if (stage_of(verb) != 0)
        answer = rounds_post(&rounds, now_ms, who, attempt, stage_of(verb));
    else if (strcmp(verb, "pull") == 0)
        answer = rounds_check_review(&rounds, now_ms, attempt);
    else if (strcmp(verb, "approve") == 0)
        answer = rounds_approve(&rounds, now_ms, attempt, metrics, given.metric_count);
    else
        return false;
    print_answer(who, answer);
    return true;
}

static void play_owner(const char *verb, const struct words *words, int64_t now_ms)
{
    if (strcmp(verb, "plan") == 0 || strcmp(verb, "resume") == 0)
        resume(words);
    else if (strcmp(verb, "reject") == 0)
        rounds_reject(&rounds, words_at(words, 3),
                      (uint64_t)words_number(words, "attempt", (int64_t)rounds.current.attempt));
    else if (strcmp(verb, "aggregated") == 0)
        rounds_aggregated(&rounds, now_ms);
    else if (strcmp(verb, "abandon") == 0)
        rounds_abandon(&rounds, now_ms, "the owner gave it up");
    else if (strcmp(verb, "enable") == 0 || strcmp(verb, "disable") == 0)
        rounds_enable(&rounds, now_ms, verb[0] == 'e');
    else if (strcmp(verb, "hold") == 0 || strcmp(verb, "release") == 0)
        rounds.is_held = verb[0] == 'h';
    else
        REQUIRE(strcmp(verb, "tick") == 0);
}

static void play(const char *line)
{
    struct words words;
    words_split(&words, line);
    REQUIRE(words.count >= 3);
    const int64_t now_ms = strtoll(words_at(&words, 1), NULL, 10);
    char *verb = words.items[2];
    const bool shares_turn = strchr(verb, '+') != NULL;
    verb[strcspn(verb, "+")] = '\0';
    while (!shares_turn && !is_within_turn && rounds_deadline_ms(&rounds) < now_ms) {
        const int64_t due_ms = rounds_deadline_ms(&rounds);
        rounds_tick(&rounds, due_ms);
        REQUIRE(rounds_deadline_ms(&rounds) > due_ms);
        print_round();
    }
    if (strcmp(verb, "plan") == 0)
        REQUIRE(plan_parse(strchr(line, '{'), "", &plan, NULL) == MUSTER_OK);
    if (!play_caller(verb, &words, now_ms))
        play_owner(verb, &words, now_ms);
    is_within_turn = shares_turn;
    if (!shares_turn)
        rounds_tick(&rounds, now_ms);
    print_round();
}

int main(void)
{
    rounds.concluded = on_concluded;
    char line[512];
    while (fgets(line, sizeof line, stdin) != NULL) {
        if (strchr(">#\n", line[0]) != NULL)
            fputs(line, stdout);
        if (line[0] == '>')
            play(line);
    }
    rounds_fini(&rounds);
    return EXIT_SUCCESS;
}
