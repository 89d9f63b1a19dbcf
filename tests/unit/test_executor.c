/* Every algorithm on the real executor, with all ranks in one thread: tiny links that split bytes
 * anywhere, and a seeded choice of who moves next. The elements are symbols, which record whose
 * contributions they hold and in which order those were combined. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/comm/call.h"
#include "client/comm/hosts.h"
#include "tests/support/expectation.h"
#include "tests/support/test_link.h"
#include "tests/support/unit.h"

enum {
    MOST_RANKS = 33,
    MOST_COUNT = 40
};

struct symbol {
    uint64_t ranks; /* A bit for each. */
    uint64_t
        index; /* In the inputs. All ones once different ones, or a rank twice, were combined. */
    uint64_t order;
};

/* For operations that only move data, a symbol is this many elements. */
enum {
    SYMBOL_WORDS = sizeof(struct symbol) / sizeof(uint64_t)
};

struct rank {
    muster_comm comm;
    struct mesh mesh;
    struct peer peers[MOST_RANKS];
    struct link *links[MOST_RANKS];
    int64_t round_trip_us;
    uint64_t linked; /* A bit for each peer that it asked for. */
    struct expectation expectation;
    struct call call;
    enum step step;
    bool has_started;
    bool has_ended_at_once;
    struct symbol input[MOST_RANKS * MOST_COUNT];
    struct symbol output[MOST_RANKS * MOST_COUNT + 1];
};

struct trial {
    uint64_t seed;
    muster_operation operation;
    enum method method;
    uint32_t size;
    uint32_t hosts;
    int32_t root;
    size_t count;
    size_t segment_count; /* This is 0 for the library's own segment size. */
    bool is_in_place;
    bool is_reproducible;
    uint32_t most_round_trip_us; /* Each rank's is below this. With 0, they agree on no depth. */
};

static struct rank ranks[MOST_RANKS];
static muster_node node = {.kernels = &kernels_portable};

static struct link *link_to(void *context, uint32_t peer)
{
    struct rank *rank = context;
    rank->linked |= 1ULL << peer;
    return rank->links[peer];
}

static int64_t longest_round_trip_us(void *context)
{
    return ((const struct rank *)context)->round_trip_us;
}

static int combine(void *left, const void *right, size_t count, void *context UNUSED)
{
    REQUIRE((uintptr_t)left % _Alignof(max_align_t) == 0 &&
            (uintptr_t)right % _Alignof(max_align_t) == 0);
    struct symbol *a = left;
    for (const struct symbol *b = right; count > 0; count--, a++, b++) {
        a->index = a->index == b->index && (a->ranks & b->ranks) == 0 ? a->index : UINT64_MAX;
        a->ranks |= b->ranks;
        a->order =
            (a->order * 0x9E3779B97F4A7C15 + (b->order ^ b->order >> 29)) * 0xBF58476D1CE4E5B9;
    }
    return 0;
}

static struct trial trial_new(uint64_t seed, uint32_t size, muster_operation operation,
                              enum method method)
{
    struct trial trial = {seed, operation, method, size};
    const size_t counts[] = {0, 1, size - 1, size, size + 1, unit_random(&trial.seed, MOST_COUNT)};
    trial.count = counts[unit_random(&trial.seed, COUNT_OF(counts))];
    trial.root = (int32_t)unit_random(&trial.seed, size);
    trial.hosts = 1 + unit_random(&trial.seed, size);
    trial.is_in_place = operation == MUSTER_BROADCAST || unit_random(&trial.seed, 2) == 0;
    trial.segment_count = unit_random(&trial.seed, 2) * (size / 4 + unit_random(&trial.seed, 20));
    trial.most_round_trip_us = unit_random(&trial.seed, 3) * unit_random(&trial.seed, 10000);
    return trial;
}

static void form(struct trial *trial, struct rank *rank, const uint32_t *host_of)
{
    static const char names[2 * MOST_RANKS] = "A\0B\0C\0D\0E\0F\0G\0H\0I\0J\0K\0L\0M\0N\0O\0P\0Q\0R"
                                              "\0S\0T\0U\0V\0W\0X\0Y\0Z\0a\0b\0c\0d\0e\0f\0g";
    const int32_t index = (int32_t)(rank - ranks);
    rank->mesh = (struct mesh){.rank = index,
                               .size = (int32_t)trial->size,
                               .peers = rank->peers,
                               .arena = ARENA_INIT(MIB)};
    for (uint32_t other = 0; other < trial->size; other++) {
        rank->peers[other] = (struct peer){.rank = (int32_t)other,
                                           .locality = &names[2 * host_of[other]],
                                           .is_local = host_of[other] == host_of[index]};
        rank->mesh.local_count += rank->peers[other].is_local;
    }
    rank->comm = (muster_comm){&rank->mesh,
                               &node,
                               {trial->size, 1, trial->method, trial->is_reproducible},
                               .reductions = {{.element_bytes = sizeof(struct symbol), combine}},
                               .reduction_count = 1,
                               .runner.executor = {link_to, rank}};
    REQUIRE(hosts_init(&rank->comm.hosts, &rank->mesh));
    if (trial->most_round_trip_us > 0) {
        rank->round_trip_us = unit_random(&trial->seed, trial->most_round_trip_us);
        rank->comm.runner.agreement = (struct depth_agreement){longest_round_trip_us, rank};
    }
    rank->linked = 0;
    rank->has_started = false;
    rank->step = STEP_PROGRESS;
}

static void connect_all(struct trial *trial)
{
    const size_t capacity =
        8 + unit_random(&trial->seed, 1U << (trial->size / 8 + unit_random(&trial->seed, 10)));
    uint32_t host_of[MOST_RANKS] = {0};
    for (uint32_t a = 0; a < trial->size; a++)
        host_of[a] = unit_random(&trial->seed, trial->hosts);
    for (uint32_t a = 0; a < trial->size; a++) {
        form(trial, &ranks[a], host_of);
        for (uint32_t b = 0; b < a; b++) {
            struct link *pair[2];
            test_link_pair(capacity, &trial->seed, pair);
            ranks[a].links[b] = pair[0];
            ranks[b].links[a] = pair[1];
        }
    }
}

static void start(const struct trial *trial, struct rank *rank, size_t count)
{
    const bool reduces = expectation_reduces(trial->operation);
    const size_t scale = reduces ? 1 : SYMBOL_WORDS;
    struct expectation *expectation = &rank->expectation;
    muster_collective stated = {
        0,           trial->operation, reduces ? MUSTER_CUSTOM : MUSTER_U64, FIRST_OWN_REDUCTION,
        trial->root, .count = count};
    expectation_init(expectation, &stated, rank->mesh.rank, rank->mesh.size, trial->is_in_place);
    stated.count *= scale;
    for (uint32_t other = 0; other < trial->size; other++) {
        expectation->in_counts[other] *= scale;
        expectation->out_counts[other] *= scale;
    }

    memset(rank->output, 0, sizeof rank->output);
    struct symbol *input = trial->is_in_place ? rank->output + expectation->in_offset : rank->input;
    for (size_t i = 0; i < expectation->in_total; i++)
        input[i] = (struct symbol){1ULL << rank->mesh.rank, i, (uint64_t)rank->mesh.rank + 1};
    stated.in = input;
    stated.out = rank->output + trial->is_in_place * expectation->out_offset;

    REQUIRE(call_prepare(&rank->comm, &stated, &rank->comm.offsets, &rank->call, NULL) ==
            MUSTER_OK);
    struct choice *choice = &rank->call.collective.choice;
    if (trial->segment_count > 0 && choice->segment_bytes != SIZE_MAX)
        choice->segment_bytes = trial->segment_count * sizeof(struct symbol);
    const enum step step = runner_start(&rank->comm.runner, &rank->call,
                                        history_add(&rank->comm.history, 1, &rank->call.header));
    /* Only a rank that is alone can be done at once, because these links split short sends. */
    REQUIRE(step == STEP_PROGRESS || (step == STEP_DONE && trial->size == 1));
    rank->has_ended_at_once = step == STEP_DONE;
}

static bool is_running(const struct rank *rank)
{
    return rank->step == STEP_PROGRESS || rank->step == STEP_BLOCKED;
}

/* Ends the rank's links, as freeing a communicator does. */
static void close_rank(struct rank *rank)
{
    for (size_t peer = 0; peer < MOST_RANKS; peer++) {
        link_free(rank->links[peer]);
        rank->links[peer] = NULL;
    }
    runner_fini(&rank->comm.runner);
    free(rank->comm.offsets.starts);
    arena_fini(&rank->mesh.arena);
}

static void step_rank(const struct trial *trial, struct rank *rank)
{
    rank->has_started = true;
    rank->step = rank->has_ended_at_once ? STEP_DONE : runner_step(&rank->comm.runner);
    struct awaited awaited[WINDOW_TRANSFERS];
    REQUIRE(rank->step != STEP_BLOCKED ||
            executor_list_awaited(&rank->comm.runner.executor, awaited) > 0);
    for (uint32_t other = 0;
         rank->step == STEP_DONE && trial->operation == MUSTER_BARRIER && other < trial->size;
         other++)
        CHECK(ranks[other].has_started);
    if (!is_running(rank))
        close_rank(rank);
}

/* Cuts a link after so many turns, unless that is negative. */
static void run(struct trial *trial, int cut_after)
{
    uint32_t running = trial->size;
    for (int idle = 0, number = 0; running > 0; number++) {
        struct rank *rank = &ranks[unit_random(&trial->seed, trial->size)];
        struct link *victim = rank->links[unit_random(&trial->seed, trial->size)];
        if (number == cut_after && victim != NULL)
            test_link_cut(victim);
        for (uint32_t steps = 1 + unit_random(&trial->seed, 16); steps > 0 && is_running(rank);
             steps--) {
            step_rank(trial, rank);
            running -= !is_running(rank);
            idle = rank->step == STEP_BLOCKED ? idle + 1 : 0;
            steps = rank->step == STEP_BLOCKED ? 1 : steps;
        }
        REQUIRE(idle < 5000);
    }
}

static bool is_right(const struct trial *trial, const struct rank *rank)
{
    const struct expectation *expectation = &rank->expectation;
    const struct symbol *found = rank->output + trial->is_in_place * expectation->out_offset;
    for (const struct piece *piece = expectation->pieces;
         piece < expectation->pieces + expectation->piece_count; piece++) {
        const uint64_t expected =
            piece->from_rank == FROM_ALL ? (1ULL << trial->size) - 1 : 1ULL << piece->from_rank;
        for (size_t i = 0; i < piece->count; i++, found++) {
            if (found->ranks != expected || found->index != piece->from_start + i)
                return false;
        }
    }
    return rank->output[MAX(expectation->out_total, trial->is_in_place * expectation->in_total)]
               .ranks == 0;
}

static bool check_results(struct trial *trial, int cut_after)
{
    connect_all(trial);
    for (uint32_t i = 0; i < trial->size; i++)
        start(trial, &ranks[i], trial->count);
    run(trial, cut_after);
    bool is_sound = true;
    for (uint32_t i = 0; i < trial->size; i++)
        is_sound &= ranks[i].step == STEP_DONE ? is_right(trial, &ranks[i])
                                               : ranks[i].step == STEP_HANG_UP && cut_after >= 0;
    return is_sound;
}

static bool check_healthy(struct trial *trial)
{
    bool is_sound = check_results(trial, -1);
    for (uint32_t i = 0; trial->operation == MUSTER_ALLREDUCE && i < trial->size; i++) {
        is_sound &= memcmp(ranks[i].output, ranks[0].output, sizeof ranks[i].output) == 0;
        is_sound &=
            (uint32_t)__builtin_popcountll(ranks[i].linked) <= 2 * doublings_to(trial->size);
    }
    return is_sound;
}

static bool check_cut(struct trial *trial)
{
    return check_results(trial, (int)unit_random(&trial->seed, 40));
}

static bool check_disagreement(struct trial *trial)
{
    if (trial->operation == MUSTER_BARRIER || trial->size == 1)
        return true;
    const uint32_t odd = unit_random(&trial->seed, trial->size);
    const size_t other_count =
        (trial->count + 8 + unit_random(&trial->seed, MOST_COUNT - 16)) % MOST_COUNT;
    connect_all(trial);
    for (uint32_t i = 0; i < trial->size; i++)
        start(trial, &ranks[i], i == odd ? other_count : trial->count);
    /* Lists of counts can agree by chance, where the blocks between two ranks are empty. */
    bool do_agree = trial->operation == MUSTER_ALLTOALLV;
    for (uint32_t i = 0; i < trial->size; i++) {
        do_agree &= ranks[i].expectation.in_counts[odd] == ranks[odd].expectation.out_counts[i];
        do_agree &= ranks[i].expectation.out_counts[odd] == ranks[odd].expectation.in_counts[i];
    }
    run(trial, -1);

    /* A rank may be done only if all that it took came from ranks that agree with it. */
    bool is_sound = true;
    bool was_noticed = false;
    for (uint32_t i = 0; i < trial->size; i++) {
        const struct executor *executor = &ranks[i].comm.runner.executor;
        muster_error error;
        is_sound &= ranks[i].step != STEP_DONE || is_right(trial, &ranks[i]) ||
                    trial->operation == MUSTER_ALLTOALLV;
        was_noticed |= ranks[i].step == STEP_MISMATCH;
        if (ranks[i].step == STEP_MISMATCH)
            CHECK_FAILS(history_explain(&ranks[i].comm.history, (int32_t)i,
                                        executor->fault_expected_bytes, &executor->fault_header,
                                        (int32_t)executor->fault_peer, &error),
                        MUSTER_INVALID_ARGUMENT, &error, "ranks disagree on count");
    }
    return is_sound && was_noticed != do_agree;
}

static void for_every_algorithm(uint32_t most_ranks, uint64_t seeds,
                                bool (*check)(struct trial *trial))
{
    for (muster_operation operation = 1; operation < OPERATION_END; operation++) {
        for (enum method method = 1; method < METHOD_END; method++) {
            for (uint64_t seed = 0;
                 selection_find(operation, method) != NULL && seed < seeds * most_ranks; seed++) {
                struct trial trial =
                    trial_new(seed, 1 + (uint32_t)(seed % most_ranks), operation, method);
                const bool has_passed = check(&trial);
                if (!has_passed)
                    printf("%s by %s fails with seed %d\n", operation_name(operation),
                           method_name(method), (int)seed);
                CHECK(has_passed);
            }
        }
    }
}

static void each_contribution_arrives_exactly_once(void)
{
    for_every_algorithm(MOST_RANKS, 6, check_healthy);
    for_every_algorithm(6, 50, check_healthy);
}

static void a_cut_link_gives_an_error_or_the_right_result(void)
{
    for_every_algorithm(10, 15, check_cut);
}

static void a_different_count_is_always_noticed(void)
{
    for_every_algorithm(10, 15, check_disagreement);
}

static void the_reproducible_order_depends_on_the_size_alone(void)
{
    for (uint32_t size = 1; size <= MOST_RANKS; size++) {
        uint64_t order = 0;
        for (uint64_t seed = 0; seed < 8; seed++) {
            struct trial trial =
                trial_new(seed, size, MUSTER_ALLREDUCE,
                          seed % 2 == 0 ? METHOD_RECURSIVE_DOUBLING : METHOD_HALVING_DOUBLING);
            CHECK(selection_keeps_order(trial.operation, trial.method) && check_healthy(&trial));
            for (size_t i = 0; i < trial.count; i++) {
                order = order != 0 ? order : ranks[0].output[i].order;
                CHECK(ranks[0].output[i].order == order);
            }
        }
        for (size_t bytes = 1; bytes < 1ULL << 40; bytes *= 2) {
            const struct comm_topology topology = {size, 1 + (uint32_t)(bytes % 7) % size,
                                                   METHOD_ANY, true};
            CHECK(size == 1 || selection_keeps_order(
                                   MUSTER_ALLREDUCE,
                                   selection_choose(&topology, MUSTER_ALLREDUCE, bytes).method));
        }
    }
}

static void a_deep_pipeline_reduces_in_the_same_order(void)
{
    static struct symbol shallow[MOST_RANKS][MOST_COUNT];
    const enum method methods[] = {METHOD_RING, METHOD_HALVING_DOUBLING, METHOD_TWO_LEVEL};
    for (uint64_t seed = 0; seed < 120; seed++) {
        struct trial first = trial_new(seed, 2 + (uint32_t)(seed % 7),
                                       seed % 4 == 3 ? MUSTER_REDUCE_SCATTER : MUSTER_ALLREDUCE,
                                       methods[seed % 4 % 3]);
        first.count = MOST_COUNT - 1;
        first.segment_count = 2 + seed % 9;
        first.most_round_trip_us = 0;
        struct trial second = first;
        second.most_round_trip_us = 20000;
        CHECK(check_healthy(&first));
        for (uint32_t i = 0; i < first.size; i++)
            memcpy(shallow[i], ranks[i].output, sizeof shallow[i]);
        CHECK(check_healthy(&second));
        int64_t longest_us = 0;
        for (uint32_t i = 0; i < first.size; i++)
            longest_us = MAX(longest_us, ranks[i].round_trip_us);
        for (uint32_t i = 0; i < first.size; i++) {
            CHECK_NUMBER(ranks[i].comm.runner.executor.call.depth,
                         MIN(MIN(1 + longest_us / 800, LIMIT_PIPELINE_DEPTH),
                             (int64_t)(first.count / first.segment_count)));
            CHECK(memcmp(shallow[i], ranks[i].output, sizeof shallow[i]) == 0);
        }
    }
}

static void only_leaders_cross_the_network(void)
{
    for (uint64_t seed = 0; seed < 3 * MOST_RANKS; seed++) {
        struct trial trial =
            trial_new(seed, 1 + (uint32_t)(seed % MOST_RANKS), MUSTER_ALLREDUCE, METHOD_TWO_LEVEL);
        CHECK(check_healthy(&trial));
        for (const struct rank *rank = ranks; rank < ranks + trial.size; rank++) {
            for (uint32_t peer = 0; peer < trial.size; peer++)
                CHECK(!(rank->linked >> peer & 1) || rank->peers[peer].is_local ||
                      rank->comm.hosts.local.place == 0);
        }
    }
    CHECK_NUMBER(selection_choose(&(struct comm_topology){4, 2}, MUSTER_ALLREDUCE, MIB).method,
                 METHOD_TWO_LEVEL);
}

static void a_message_left_from_an_earlier_call_shows_how_that_differed(void)
{
    const struct header barrier = {.operation = MUSTER_BARRIER};
    struct history ours = {0};
    struct history theirs = {0};
    muster_error error;
    history_add(&ours, 1, &(struct header){.operation = MUSTER_BROADCAST, .root = 0});
    const struct header stale =
        *history_add(&theirs, 1, &(struct header){.operation = MUSTER_BROADCAST, .root = 1});
    history_add(&ours, 2, &barrier);
    CHECK_FAILS(history_explain(&ours, 0, 0, &stale, 1, &error), MUSTER_INVALID_ARGUMENT, &error,
                "root in call #1: rank 0 passed 0, rank 1 passed 1");
    CHECK_FAILS(history_explain(&ours, 0, 0, history_add(&theirs, 2, &barrier), 1, &error),
                MUSTER_INVALID_ARGUMENT, &error, "disagreed on a call before #2");
    CHECK_FAILS(history_explain(&ours, 0, 0, history_add(&theirs, 3, &barrier), 1, &error),
                MUSTER_INVALID_ARGUMENT, &error,
                "rank 0 is in call #2, and rank 1 sent it barrier #3");
}

UNIT_MAIN(CASE(each_contribution_arrives_exactly_once),
          CASE(a_cut_link_gives_an_error_or_the_right_result),
          CASE(a_different_count_is_always_noticed),
          CASE(the_reproducible_order_depends_on_the_size_alone),
          CASE(a_deep_pipeline_reduces_in_the_same_order), CASE(only_leaders_cross_the_network),
          CASE(a_message_left_from_an_earlier_call_shows_how_that_differed))
