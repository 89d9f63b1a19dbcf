/* The shortcut for short calls, on real shared memory with all ranks in one thread. Ranks start and
 * step in a seeded order, so the shortcut stops at every kind of move, and the executor goes on. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "client/comm/call.h"
#include "client/comm/hosts.h"
#include "client/link/memory_link.h"
#include "common/base/descriptor.h"
#include "tests/support/unit.h"

enum {
    MOST_RANKS = 6,
    MOST_COUNT = LINK_SHORT_BYTES / sizeof(float),
    BUFFER_COUNT = MOST_RANKS * MOST_COUNT
};

struct rank {
    muster_comm comm;
    struct mesh mesh;
    struct peer peers[MOST_RANKS];
    struct link *links[MOST_RANKS];
    struct call call;
    bool has_started;
    enum step step;
    float input[BUFFER_COUNT];
    float output[BUFFER_COUNT];
};

static struct rank ranks[MOST_RANKS];
static muster_node node = {.kernels = &kernels_portable};
static size_t ended_at_once;

static struct link *link_to(void *context, uint32_t peer)
{
    return ((struct rank *)context)->links[peer];
}

static void connect_pair(uint32_t a, uint32_t b, bool has_shortcut)
{
    int sockets[2];
    const int segment = memory_segment_new();
    REQUIRE(segment >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0);
    ranks[a].links[b] = memory_link_new(segment, sockets[0], 0);
    ranks[b].links[a] = memory_link_new(segment, sockets[1], 1);
    descriptor_close(segment);
    REQUIRE(ranks[a].links[b] != NULL && ranks[b].links[a] != NULL);
    ranks[a].links[b]->keeps_short_sends_whole &= has_shortcut;
    ranks[b].links[a]->keeps_short_sends_whole &= has_shortcut;
}

static void form(uint32_t size, enum method method, bool has_shortcut)
{
    for (uint32_t a = 0; a < size; a++) {
        struct rank *rank = &ranks[a];
        rank->mesh = (struct mesh){.rank = (int32_t)a,
                                   .size = (int32_t)size,
                                   .local_count = size,
                                   .peers = rank->peers,
                                   .arena = ARENA_INIT(MIB)};
        for (uint32_t b = 0; b < size; b++)
            rank->peers[b] = (struct peer){.rank = (int32_t)b, .locality = "A", .is_local = true};
        rank->comm = (muster_comm){
            &rank->mesh, &node, {size, 1, method}, .runner.executor = {link_to, rank}};
        REQUIRE(hosts_init(&rank->comm.hosts, &rank->mesh));
        rank->has_started = false;
        rank->step = STEP_PROGRESS;
        for (uint32_t b = 0; b < a; b++)
            connect_pair(a, b, has_shortcut);
    }
}

static void close_all(uint32_t size)
{
    for (struct rank *rank = ranks; rank < ranks + size; rank++) {
        for (uint32_t peer = 0; peer < size; peer++) {
            link_free(rank->links[peer]);
            rank->links[peer] = NULL;
        }
        runner_fini(&rank->comm.runner);
        free(rank->comm.offsets.starts);
        arena_fini(&rank->mesh.arena);
    }
}

/* The values differ so much in size that another order of the sums gives other bits. */
static void start(struct rank *rank, muster_collective stated, bool is_in_place)
{
    size_t counts[MOST_RANKS];
    uint64_t seed = (uint64_t)rank->mesh.rank;
    for (size_t i = 0; i < MOST_RANKS; i++)
        counts[i] = stated.count;
    for (size_t i = 0; i < stated.count * (size_t)rank->mesh.size; i++)
        rank->input[i] = rank->output[i] = 1.0F / (float)(1 + unit_random(&seed, 1000));
    stated.in = is_in_place ? rank->output : rank->input;
    stated.out = rank->output;
    stated.in_counts = stated.out_counts = counts;
    REQUIRE(call_prepare(&rank->comm, &stated, &rank->comm.offsets, &rank->call, NULL) ==
            MUSTER_OK);
    rank->has_started = true;
    rank->step = runner_start(&rank->comm.runner, &rank->call,
                              history_add(&rank->comm.history, 1, &rank->call.header));
    ended_at_once += rank->step == STEP_DONE;
}

static void run(uint32_t size, const muster_collective *stated, bool is_in_place, uint64_t seed)
{
    for (uint32_t running = size, turns = 0; running > 0; turns++) {
        struct rank *rank = &ranks[unit_random(&seed, size)];
        if (rank->step == STEP_DONE)
            continue;
        if (rank->has_started)
            rank->step = runner_step(&rank->comm.runner);
        else
            start(rank, *stated, is_in_place);
        REQUIRE(rank->step <= STEP_BLOCKED && turns < 100000);
        running -= rank->step == STEP_DONE;
    }
}

static void compare_with_the_executor(muster_operation operation, enum method method, uint64_t seed)
{
    static float expected[MOST_RANKS][BUFFER_COUNT];
    const uint32_t size = 2 + (uint32_t)(seed % (MOST_RANKS - 1));
    const size_t counts[] = {0, 1, 2, 18, 19, 300, MOST_COUNT};
    const muster_collective stated = {.operation = operation,
                                      .dtype = MUSTER_F32,
                                      .op = unit_random(&seed, 2) ? MUSTER_SUM : MUSTER_AVG,
                                      .root = (int32_t)unit_random(&seed, size),
                                      .count = counts[unit_random(&seed, COUNT_OF(counts))]};
    const bool is_in_place = unit_random(&seed, 2);
    const size_t bytes = stated.count * size * sizeof(float);

    form(size, method, false);
    run(size, &stated, is_in_place, seed);
    for (uint32_t i = 0; i < size; i++)
        memcpy(expected[i], ranks[i].output, bytes);
    close_all(size);

    form(size, method, true);
    run(size, &stated, is_in_place, seed);
    for (uint32_t i = 0; i < size; i++)
        CHECK(memcmp((void *)expected[i], (void *)ranks[i].output, bytes) == 0);
    close_all(size);
}

static void every_algorithm_gives_the_same_bits_as_the_executor_alone(void)
{
    for (muster_operation operation = 1; operation < OPERATION_END; operation++) {
        for (enum method method = 1; method < METHOD_END; method++) {
            for (uint64_t seed = 0; selection_find(operation, method) != NULL && seed < 40; seed++)
                compare_with_the_executor(operation, method, seed);
        }
    }
    CHECK(ended_at_once > 100);
}

static void a_message_of_another_call_is_left_for_the_executor_to_name(void)
{
    muster_collective stated = {
        .operation = MUSTER_ALLREDUCE, .dtype = MUSTER_F32, .op = MUSTER_SUM, .count = 2};
    form(2, METHOD_ANY, true);
    start(&ranks[0], stated, true);
    stated.op = MUSTER_MAX;
    start(&ranks[1], stated, true);
    for (struct rank *rank = ranks; rank < ranks + 2; rank++) {
        CHECK_NUMBER(rank->step, STEP_PROGRESS);
        CHECK_NUMBER(runner_step(&rank->comm.runner), STEP_MISMATCH);
        CHECK(rank->output[0] == rank->input[0]);
    }
    close_all(2);
}

static void a_send_to_a_full_ring_is_left_for_the_executor(void)
{
    form(2, METHOD_ANY, true);
    struct link *link = ranks[0].links[1];
    while (link->ops->send(link, NULL, 0, "x", 1) > 0)
        continue;
    start(&ranks[0],
          (muster_collective){.operation = MUSTER_BROADCAST, .dtype = MUSTER_F32, .count = 1},
          true);
    CHECK_NUMBER(ranks[0].step, STEP_PROGRESS);
    CHECK_NUMBER(runner_step(&ranks[0].comm.runner), STEP_BLOCKED);
    char byte;
    CHECK_NUMBER(ranks[1].links[0]->ops->receive(ranks[1].links[0], &byte, 1), 1);
    CHECK_NUMBER(runner_step(&ranks[0].comm.runner), STEP_DONE);
    close_all(2);
}

UNIT_MAIN(CASE(every_algorithm_gives_the_same_bits_as_the_executor_alone),
          CASE(a_message_of_another_call_is_left_for_the_executor_to_name),
          CASE(a_send_to_a_full_ring_is_left_for_the_executor))
