/* How much of a non-blocking allreduce of 64 MiB hides behind a computation that takes as long.
 * Every rank runs it. Usage: overlap ROUNDS COMPUTERS, where only the first COMPUTERS ranks
 * compute. Rank 0 prints the three times of each round. */
#include <muster/muster.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"

enum {
    COUNT = 16 << 20,
    TRIAL_STEPS = 20000000
};

static muster_error error;
static float data[COUNT];

static void require(muster_status status)
{
    if (status == MUSTER_OK)
        return;
    fprintf(stderr, "overlap: %s\n", error.message);
    exit(EXIT_FAILURE);
}

/* A fixed amount of work, so that any time taken from its core shows. */
static void compute(int64_t steps)
{
    static volatile uint64_t result;
    uint64_t state = result | 1;
    for (int64_t i = 0; i < steps; i++)
        state = state * state + (state >> 7);
    result = state;
}

/* On the slowest rank. */
static int64_t time_ns(muster_comm *world, bool reduces, int64_t steps)
{
    const muster_collective sum = {sizeof sum, MUSTER_ALLREDUCE, MUSTER_F32,    MUSTER_SUM,
                                   .in = data, .out = data,      .count = COUNT};
    for (size_t i = 0; i < COUNT; i++)
        data[i] = (float)(i % 251);
    require(muster_barrier(world, &error));

    muster_request *request = NULL;
    const int64_t start_ns = clock_now_ns();
    if (reduces)
        require(muster_start(world, &sum, &request, &error));
    compute(steps);
    require(muster_request_wait_all(&request, 1, &error));
    int64_t elapsed_ns = clock_now_ns() - start_ns;

    require(muster_allreduce(world, &elapsed_ns, &elapsed_ns, 1, MUSTER_I64, MUSTER_MAX, &error));
    const size_t size = (size_t)muster_comm_size(world);
    for (size_t i = 0; reduces && i < COUNT; i++) {
        if (data[i] != (float)(i % 251 * size)) {
            fprintf(stderr, "overlap: WRONG RESULT in element %zu\n", i);
            exit(EXIT_FAILURE);
        }
    }
    return elapsed_ns;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    muster_node *node;
    muster_comm *world;
    require(muster_node_join(NULL, &node, &error));
    require(muster_comm_world(node, NULL, &world, &error));
    const int64_t trial_ns = time_ns(world, false, TRIAL_STEPS);
    const bool computes = muster_comm_rank(world) < strtol(argv[2], NULL, 10);
    const int64_t steps = computes * (TRIAL_STEPS * time_ns(world, true, 0) / trial_ns);
    for (long round = strtol(argv[1], NULL, 10); round > 0; round--) {
        const double allreduce_s = (double)time_ns(world, true, 0) / 1e9;
        const double compute_s = (double)time_ns(world, false, steps) / 1e9;
        const double both_s = (double)time_ns(world, true, steps) / 1e9;
        if (muster_comm_rank(world) == 0)
            printf("{\"allreduce\":%.4f,\"compute\":%.4f,\"both\":%.4f}\n", allreduce_s, compute_s,
                   both_s);
    }
    require(muster_node_finish(node, &error));
    muster_comm_free(world);
    muster_node_free(node);
}
