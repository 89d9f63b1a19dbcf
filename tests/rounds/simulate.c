/* Usage: simulate_rounds FIRST_SEED COUNT. With a count of 1, it prints every event of that
 * seed. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/rounds/sim.h"
#include "tests/support/unit.h"

enum {
    TICK_MS = 10,
    STORM_MS = 12000,
    /* How long after the storm an attempt may still fail: the longest that a client sleeps, plus
     * one attempt with every window at its longest. */
    SETTLING_MS = 2000 + 4 * 1000,
    CALM_MS = 60000,
    CALM_TRAINING_MS = 100
};

static const char *const names[CLIENTS] = {"a", "b", "c", "d", "e", "f", "g", "h"};

static int64_t pick(struct sim *sim, int64_t least, int64_t most)
{
    return least + unit_random(&sim->random, (uint32_t)(most - least + 1));
}

/* Decides at random whether a fault happens. None does in the calm. */
static bool inject_fault(struct sim *sim, int64_t per_mille)
{
    return !sim->is_calm && pick(sim, 1, 1000) <= per_mille;
}

PRINTF_LIKE(2) static void trace(const struct sim *sim, const char *format, ...)
{
    if (!sim->is_verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%6" PRId64 "  ", sim->now_ms);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
}

void sim_fail(const struct sim *sim, const char *condition, const char *file, int line)
{
    fflush(stdout);
    fprintf(stderr,
            "%s:%d: at %" PRId64 " ms, not so: %s\nReplay it with: simulate_rounds %" PRIu64 " 1\n",
            file, line, sim->now_ms, condition, sim->seed);
    _Exit(EXIT_FAILURE);
}

static void on_concluded(void *context, const struct outcome *outcome)
{
    struct sim *sim = context;
    trace(sim, "attempt %" PRIu64 ": %s", outcome->attempt,
          outcome->has_succeeded ? "succeeded" : outcome->reason);
    EXPECT(sim, !sim->has_conclusion);
    /* Clients that do as they are told make every attempt succeed. */
    EXPECT(sim, outcome->has_succeeded || sim->now_ms < STORM_MS + SETTLING_MS);
    sim->has_conclusion = true;
    sim->conclusion = *outcome;
}

static void resume(struct sim *sim, struct plan_rules rules, struct instance_progress progress)
{
    trace(sim, "instance %" PRIu64 " at attempt %" PRIu64 ": %d clients, of which %d are needed",
          progress.instance, progress.attempt, (int)rules.clients, (int)rules.threshold);
    rounds_resume(&sim->rounds, &rules, progress);
    invariants_resume(sim, &rules, progress);
}

static void begin_instance(struct sim *sim)
{
    struct plan_rules rules = {.iterations = sim->is_calm ? 20 : pick(sim, 1, 12),
                               .clients = pick(sim, 1, CLIENTS)};
    rules.threshold = pick(sim, 1, MIN(rules.clients, sim->population));
    rules.start_window_ms = TICK_MS * pick(sim, 30, 100);
    rules.training_window_ms = TICK_MS * pick(sim, 30, 100);
    /* In the calm, the window must outlast the other clients' return and their training. */
    rules.update_window_ms = TICK_MS * pick(sim, sim->is_calm ? 80 : 5, 100);
    rules.review_window_ms = pick(sim, 0, 2) == 0 ? TICK_MS * pick(sim, 5, 30) : 0;
    resume(sim, rules,
           (struct instance_progress){.state = INSTANCE_RUNNING,
                                      .instance = sim->invariants.instance + 1,
                                      .iteration = 0,
                                      .attempt = sim->invariants.attempt + 1});
}

static struct answer send_request(struct sim *sim, int index)
{
    struct client *client = &sim->clients[index];
    struct answer answer;
    if (client->step == STARTING) {
        EXPECT(sim, rounds_start(&sim->rounds, sim->now_ms, names[index], &answer));
        invariants_start(sim, index, &answer);
    } else if (client->step == ANNOUNCING) {
        answer = rounds_check(&sim->rounds, sim->now_ms, names[index], client->attempt);
        invariants_update(sim, index, client->attempt, NULL, &answer);
    } else {
        struct sent_update update = {pick(sim, 1, 1000)};
        update.loss = (double)pick(sim, -100, 400) / 100;
        const struct metric loss = {"loss", update.loss, .weight = 7};
        answer = rounds_update(&sim->rounds, sim->now_ms, names[index], client->attempt,
                               &(struct contribution){update.samples, &loss, update.loss >= 0});
        invariants_update(sim, index, client->attempt, &update, &answer);
    }
    trace(sim, "%s, at step %d <- %s", names[index], client->step, answer.message);
    return answer;
}

static void act_as_client(struct sim *sim, int index)
{
    struct client *client = &sim->clients[index];
    if (inject_fault(sim, 3)) {
        trace(sim, "%s forgets where it was", names[index]);
        client->step = (enum step)pick(sim, STARTING, UPLOADING);
        client->attempt = sim->invariants.attempt + 1 - (uint64_t)pick(sim, 0, 2);
        client->due_ms = sim->now_ms + pick(sim, 0, 1500);
    }
    if (sim->now_ms < client->due_ms)
        return;
    if (client->step == UPLOADING && inject_fault(sim, 100)) {
        rounds_reject(&sim->rounds, names[index], client->attempt);
        invariants_reject(sim, index, client->attempt);
        return;
    }
    const struct answer answer = send_request(sim, index);
    if (inject_fault(sim, 150)) {
        trace(sim, "%s does not hear that", names[index]);
        client->due_ms = sim->now_ms + pick(sim, 0, 300);
    } else if (client->step == STARTING && answer.verdict == VERDICT_ACCEPTED) {
        client->attempt = answer.attempt;
        client->step = (enum step)pick(sim, ANNOUNCING, UPLOADING);
        client->due_ms =
            sim->now_ms + pick(sim, 0, inject_fault(sim, 250) ? 1500 : CALM_TRAINING_MS);
    } else {
        client->step = answer.verdict == VERDICT_PROCEED ? UPLOADING : STARTING;
        client->due_ms = sim->now_ms + (answer.verdict == VERDICT_FINISHED ? 200 : answer.retry_ms);
    }
}

static void act_as_worker(struct sim *sim)
{
    if (sim->is_calm ? sim->rounds.phase != PHASE_REVIEW : !inject_fault(sim, 120))
        return;
    const uint64_t attempt =
        sim->invariants.attempt + (uint64_t)(sim->is_calm ? 0 : pick(sim, -1, 1));
    struct answer answer = rounds_check_review(&sim->rounds, sim->now_ms, attempt);
    invariants_pull(sim, attempt, &answer);
    const struct metric loss = {"loss", (double)pick(sim, -3, 9)};
    answer = rounds_approve(&sim->rounds, sim->now_ms, attempt, &loss, loss.value >= 0);
    trace(sim, "worker <- %s", answer.message);
    invariants_approve(sim, attempt, loss.value, &answer);
}

static void enable(struct sim *sim, bool is_enabled)
{
    trace(sim, is_enabled ? "enable" : "disable");
    rounds_enable(&sim->rounds, sim->now_ms, is_enabled);
    sim->invariants.is_disabled = !is_enabled;
    if (!is_enabled)
        invariants_abandon(sim, "disabled");
}

static void act_as_operator(struct sim *sim)
{
    struct invariants *invariants = &sim->invariants;
    const bool is_finished = sim->rounds.state == INSTANCE_FINISHED;
    if (!is_finished && inject_fault(sim, invariants->is_disabled ? 50 : 1)) {
        enable(sim, invariants->is_disabled);
    } else if (!is_finished && !invariants->is_disabled && inject_fault(sim, 2)) {
        enable(sim, true);
    } else if (inject_fault(sim, invariants->is_held ? 20 : 2)) {
        sim->rounds.is_held = invariants->is_held = !invariants->is_held;
        trace(sim, invariants->is_held ? "hold" : "release");
    } else if (inject_fault(sim, 1)) {
        resume(sim, invariants->rules,
               (struct instance_progress){.state = sim->rounds.state,
                                          .instance = invariants->instance,
                                          .iteration = invariants->successes,
                                          .attempt = invariants->attempt + 1});
    } else if (inject_fault(sim, 1)) {
        rounds_abandon(&sim->rounds, sim->now_ms, "a server was lost");
        invariants_abandon(sim, "a server was lost");
    } else if (inject_fault(sim, is_finished ? 30 : 1)) {
        begin_instance(sim);
    }
}

static void take_turn(struct sim *sim)
{
    sim->now_ms += inject_fault(sim, 3) ? TICK_MS * pick(sim, 1, 50) : TICK_MS;
    const int first = (int)pick(sim, 0, CLIENTS - 1);
    for (int i = 0; i < sim->population; i++)
        act_as_client(sim, (first + i) % sim->population);
    act_as_worker(sim);
    act_as_operator(sim);
    invariants_inspect(sim);
    rounds_tick(&sim->rounds, sim->now_ms);
    invariants_tick(sim);
    invariants_inspect(sim);
    if (sim->rounds.phase == PHASE_AGGREGATE && !inject_fault(sim, 700)) {
        rounds_aggregated(&sim->rounds, sim->now_ms);
        invariants_aggregated(sim);
    }
}

static void simulate(struct sim *sim)
{
    sim->population = (int)pick(sim, 1, CLIENTS);
    begin_instance(sim);
    while (sim->now_ms < STORM_MS)
        take_turn(sim);
    trace(sim, "calm");
    sim->is_calm = true;
    begin_instance(sim);
    while (sim->rounds.state != INSTANCE_FINISHED) {
        EXPECT(sim, sim->now_ms < STORM_MS + CALM_MS);
        take_turn(sim);
    }
    invariants_inspect(sim);
}

int main(int argc, char **argv)
{
    static struct sim sim;
    uint64_t coverage[SITUATION_END] = {0};
    REQUIRE(argc == 3);
    const uint64_t first = strtoull(argv[1], NULL, 10);
    const uint64_t count = strtoull(argv[2], NULL, 10);
    for (uint64_t seed = first; seed < first + count; seed++) {
        sim = (struct sim){.seed = seed,
                           .random = seed * 0x9E3779B97F4A7C15,
                           .is_verbose = count == 1,
                           .coverage = coverage,
                           .rounds = {.concluded = on_concluded, .context = &sim}};
        simulate(&sim);
        rounds_fini(&sim.rounds);
    }
    uint64_t rarest = UINT64_MAX;
    for (size_t i = 0; i < SITUATION_END; i++)
        rarest = MIN(rarest, coverage[i]);
    printf("%" PRIu64 " seeds passed; the rarest case came %" PRIu64 " times\n", count, rarest);
    REQUIRE(count < 100 || rarest > 0);
    return EXIT_SUCCESS;
}
