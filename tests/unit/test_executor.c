/* The real executor and every algorithm, with all ranks in one thread: tiny links that split bytes
 * anywhere, and a seeded choice of who moves next. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/comm/executor.h"
#include "tests/support/test_link.h"
#include "tests/support/unit.h"

enum {
    MOST_RANKS = 17,
    MOST_COUNT = 70
};

struct rank {
    struct link *links[MOST_RANKS];
    struct history history;
    struct executor executor;
    enum step step;
    bool has_started;
    uint64_t input[MOST_COUNT];
    uint64_t output[MOST_RANKS * MOST_COUNT + 1];
};

struct trial {
    uint64_t seed;
    uint32_t size;
    uint32_t root;
    size_t count;
    enum operation operation;
    enum method method;
    size_t segment_bytes;
    bool is_in_place;
};

static struct rank ranks[MOST_RANKS];
static const uint64_t untouched = 0xDEADDEADDEADDEAD;

static struct link *link_to(void *context, uint32_t peer)
{
    return ((struct rank *)context)->links[peer];
}

/* Any contribution that is missing, repeated or misplaced changes the sum. */
static uint64_t value_of(uint32_t rank, size_t index)
{
    uint64_t seed = (uint64_t)rank << 32 | index;
    return (uint64_t)unit_random(&seed, UINT32_MAX) << 32 | unit_random(&seed, UINT32_MAX);
}

static struct trial trial_new(uint64_t seed, uint32_t size, enum operation operation,
                              enum method method)
{
    struct trial trial = {seed, size, .operation = operation, .method = method,
                          .segment_bytes = SIZE_MAX};
    const size_t counts[] = {0, 1, size - 1, size, size + 1, unit_random(&trial.seed, MOST_COUNT)};
    trial.count =
        operation == OPERATION_BARRIER ? 0 : counts[unit_random(&trial.seed, COUNT_OF(counts))];
    trial.root = operation == OPERATION_BROADCAST ? unit_random(&trial.seed, size) : 0;
    trial.is_in_place = operation == OPERATION_BROADCAST || unit_random(&trial.seed, 2) == 0;
    if (operation == OPERATION_ALLREDUCE && unit_random(&trial.seed, 2) == 0)
        trial.segment_bytes = sizeof(uint64_t) * (1 + unit_random(&trial.seed, 30));
    return trial;
}

static void connect_all(struct trial *trial)
{
    const size_t capacity = 8 + unit_random(&trial->seed, 1U << unit_random(&trial->seed, 10));
    for (uint32_t a = 0; a < trial->size; a++) {
        ranks[a].history = (struct history){0};
        ranks[a].has_started = false;
        ranks[a].step = STEP_PROGRESS;
        for (uint32_t b = 0; b < a; b++) {
            struct link *pair[2];
            test_link_pair(capacity, &trial->seed, pair);
            ranks[a].links[b] = pair[0];
            ranks[b].links[a] = pair[1];
        }
    }
}

static void close_links(struct rank *rank)
{
    for (size_t peer = 0; peer < MOST_RANKS; peer++) {
        link_free(rank->links[peer]);
        rank->links[peer] = NULL;
    }
}

static void start(const struct trial *trial, uint32_t index, size_t count)
{
    struct rank *rank = &ranks[index];
    for (size_t i = 0; i < COUNT_OF(rank->output); i++)
        rank->output[i] = untouched;
    uint64_t *input =
        trial->is_in_place
            ? rank->output + (trial->operation == OPERATION_ALLGATHER ? index * count : 0)
            : rank->input;
    for (size_t i = 0; i < count; i++)
        input[i] = value_of(index, i);

    struct choice choice = selection_choose(
        &(struct topology){trial->size, .forced = trial->method}, trial->operation, 0);
    choice.segment_bytes = trial->segment_bytes;
    const struct header header = {.count = count,
                                  .root = (int32_t)trial->root,
                                  .operation = (uint8_t)trial->operation,
                                  .dtype = MUSTER_U64};
    rank->executor.link_to = link_to;
    rank->executor.context = rank;
    executor_start(&rank->executor,
                   &(struct collective){history_add(&rank->history, header),
                                        choice,
                                        {index, trial->size, trial->root, count},
                                        (uint8_t *)input,
                                        (uint8_t *)rank->output,
                                        sizeof(uint64_t),
                                        kernels_portable.table[MUSTER_U64][MUSTER_SUM]});
}

static bool is_running(const struct rank *rank)
{
    return rank->step == STEP_PROGRESS || rank->step == STEP_BLOCKED;
}

static void step_rank(const struct trial *trial, struct rank *rank)
{
    rank->has_started = true;
    rank->step = executor_step(&rank->executor);
    struct awaited awaited[WINDOW_TRANSFERS];
    if (rank->step == STEP_BLOCKED)
        CHECK(executor_list_awaited(&rank->executor, awaited) > 0);
    for (uint32_t other = 0;
         rank->step == STEP_DONE && trial->operation == OPERATION_BARRIER && other < trial->size;
         other++)
        CHECK(ranks[other].has_started);
    /* As a communicator that fails or is freed does. */
    if (!is_running(rank))
        close_links(rank);
}

/* False if the ranks are stuck. Cuts a link after so many steps, unless that is negative. */
static bool run(struct trial *trial, int cut_after)
{
    for (int idle = 0, steps = 0; idle < 2000; steps++) {
        uint32_t running = 0;
        for (uint32_t i = 0; i < trial->size; i++)
            running += is_running(&ranks[i]);
        if (running == 0)
            return true;
        struct rank *rank = &ranks[unit_random(&trial->seed, trial->size)];
        struct link *victim = rank->links[unit_random(&trial->seed, trial->size)];
        if (steps == cut_after && victim != NULL)
            test_link_cut(victim);
        for (uint32_t turns = 1 + unit_random(&trial->seed, 8); turns > 0 && is_running(rank);
             turns--) {
            step_rank(trial, rank);
            idle = rank->step == STEP_BLOCKED ? idle + 1 : 0;
        }
    }
    return false;
}

static bool is_right(const struct trial *trial, const struct rank *rank)
{
    const size_t total = trial->count * (trial->operation == OPERATION_ALLGATHER ? trial->size : 1);
    for (size_t i = 0; i < total; i++) {
        uint64_t expected = value_of(
            trial->operation == OPERATION_BROADCAST ? trial->root : (uint32_t)(i / trial->count),
            i % trial->count);
        for (uint32_t other = 1; trial->operation == OPERATION_ALLREDUCE && other < trial->size;
             other++)
            expected += value_of(other, i);
        if (rank->output[i] != expected)
            return false;
    }
    return rank->output[total] == untouched;
}

static void for_every_algorithm(uint64_t seeds, bool (*check)(struct trial *trial))
{
    for (enum operation operation = 1; operation < OPERATION_END; operation++) {
        for (enum method method = 1; method < METHOD_END; method++) {
            for (uint64_t seed = 0;
                 selection_find(operation, method) != NULL && seed < seeds * MOST_RANKS; seed++) {
                struct trial trial =
                    trial_new(seed, 1 + (uint32_t)(seed % MOST_RANKS), operation, method);
                connect_all(&trial);
                const bool has_passed = check(&trial);
                if (!has_passed)
                    printf("%s by %s fails with seed %d\n", operation_name(operation),
                           method_name(method), (int)seed);
                REQUIRE(has_passed);
                CHECK(has_passed);
            }
        }
    }
}

static bool check_results(struct trial *trial, int cut_after)
{
    for (uint32_t i = 0; i < trial->size; i++)
        start(trial, i, trial->count);
    bool is_sound = run(trial, cut_after);
    for (uint32_t i = 0; i < trial->size; i++)
        is_sound &= ranks[i].step == STEP_DONE ? is_right(trial, &ranks[i])
                                               : ranks[i].step == STEP_HANG_UP && cut_after >= 0;
    return is_sound;
}

static bool check_healthy(struct trial *trial)
{
    return check_results(trial, -1);
}

static bool check_cut(struct trial *trial)
{
    return check_results(trial, (int)unit_random(&trial->seed, 40));
}

static bool check_disagreement(struct trial *trial)
{
    const uint32_t odd = unit_random(&trial->seed, trial->size);
    const size_t other_count =
        (trial->count + 1 + unit_random(&trial->seed, MOST_COUNT - 1)) % MOST_COUNT;
    for (uint32_t i = 0; i < trial->size; i++)
        start(trial, i, i == odd ? other_count : trial->count);
    bool is_sound = run(trial, -1);
    bool was_noticed = trial->size == 1;
    for (uint32_t i = 0; i < trial->size; i++) {
        const struct executor *executor = &ranks[i].executor;
        muster_error error;
        /* Only in a broadcast can a rank be done without having heard from all. */
        is_sound &= ranks[i].step != STEP_DONE || trial->size == 1 ||
                    trial->operation == OPERATION_BROADCAST;
        was_noticed |= ranks[i].step == STEP_MISMATCH;
        if (ranks[i].step == STEP_MISMATCH)
            CHECK_FAILS(history_explain(&ranks[i].history, (int32_t)i, &executor->fault_header,
                                        (int32_t)executor->fault_peer, &error),
                        MUSTER_INVALID_ARGUMENT, &error, "ranks disagree on count in call #1");
    }
    return is_sound && was_noticed;
}

static void every_algorithm_is_exact(void)
{
    for_every_algorithm(20, check_healthy);
}

static void a_cut_link_gives_an_error_or_the_right_result(void)
{
    for_every_algorithm(10, check_cut);
}

static void a_different_count_is_always_noticed(void)
{
    for_every_algorithm(10, check_disagreement);
}

static void a_message_left_from_an_earlier_call_shows_how_that_differed(void)
{
    struct history ours = {0};
    struct history theirs = {0};
    muster_error error;
    history_add(&ours, (struct header){.operation = OPERATION_BROADCAST, .root = 0});
    const struct header stale =
        *history_add(&theirs, (struct header){.operation = OPERATION_BROADCAST, .root = 1});
    history_add(&ours, (struct header){.operation = OPERATION_BARRIER});
    CHECK_FAILS(history_explain(&ours, 0, &stale, 1, &error), MUSTER_INVALID_ARGUMENT, &error,
                "root in call #1: rank 0 passed 0, rank 1 passed 1");
    CHECK_FAILS(history_explain(
                    &ours, 0, history_add(&theirs, (struct header){.operation = OPERATION_BARRIER}),
                    1, &error),
                MUSTER_INVALID_ARGUMENT, &error, "disagreed on a call before #2");
    CHECK_FAILS(history_explain(
                    &ours, 0, history_add(&theirs, (struct header){.operation = OPERATION_BARRIER}),
                    1, &error),
                MUSTER_INVALID_ARGUMENT, &error,
                "rank 0 is in call #2, and rank 1 sent it barrier #3");
}

UNIT_MAIN(CASE(every_algorithm_is_exact), CASE(a_cut_link_gives_an_error_or_the_right_result),
          CASE(a_different_count_is_always_noticed),
          CASE(a_message_left_from_an_earlier_call_shows_how_that_differed))
