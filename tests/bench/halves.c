/* Times sums of float32, float16 and bfloat16 in turn, as `muster bench` times a call. Start it on
 * two ranks. Usage: halves ROUNDS BYTES... It prints one JSON object for each size in each round.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/bench/bench_timer.h"
#include "common/tensor/half.h"

enum {
    DURATION_MS = 60
};

struct sum {
    muster_comm *comm;
    muster_dtype dtype;
    void *data;
    size_t count;
};

static muster_error error;

static void require(bool holds, const char *why)
{
    if (holds)
        return;
    fprintf(stderr, "halves: %s\n", why);
    exit(EXIT_FAILURE);
}

static muster_status call(void *context, muster_error *failure)
{
    const struct sum *sum = context;
    return muster_allreduce(sum->comm, sum->data, sum->data, sum->count, sum->dtype, MUSTER_SUM,
                            failure);
}

static void put(const struct sum *sum, size_t index, float value)
{
    if (sum->dtype == MUSTER_F32)
        ((float *)sum->data)[index] = value;
    else
        ((uint16_t *)sum->data)[index] =
            sum->dtype == MUSTER_F16 ? f16_narrow(value) : bf16_narrow(value);
}

static float get(const struct sum *sum, size_t index)
{
    if (sum->dtype == MUSTER_F32)
        return ((const float *)sum->data)[index];
    const uint16_t half = ((const uint16_t *)sum->data)[index];
    return sum->dtype == MUSTER_F16 ? f16_widen(half) : bf16_widen(half);
}

static double time_sum_us(muster_comm *comm, muster_dtype dtype, size_t bytes)
{
    struct sum sum = {comm, dtype, malloc(bytes), bytes / (dtype == MUSTER_F32 ? 4 : 2)};
    require(sum.data != NULL, "out of memory");
    for (size_t i = 0; i < sum.count; i++)
        put(&sum, i, (float)(i % 61));
    require(call(&sum, &error) == MUSTER_OK, error.message);
    for (size_t i = 0; i < sum.count; i++)
        require(get(&sum, i) == (float)(2 * (i % 61)), "WRONG RESULT");
    struct bench_result result;
    const struct bench_timer timer = {comm, DURATION_MS, call, &sum};
    require(bench_timer_run(&timer, &result, &error) == MUSTER_OK, error.message);
    free(sum.data);
    return result.median_us;
}

int main(int argc, char **argv)
{
    muster_node *node;
    muster_comm *comm;
    require(argc > 2, "expected ROUNDS BYTES...");
    require(muster_node_join(NULL, &node, &error) == MUSTER_OK, error.message);
    require(muster_comm_world(node, NULL, &comm, &error) == MUSTER_OK, error.message);
    for (long round = strtol(argv[1], NULL, 10); round > 0; round--) {
        for (int word = 2; word < argc; word++) {
            const size_t bytes = strtoul(argv[word], NULL, 10);
            const double f16 = time_sum_us(comm, MUSTER_F16, bytes);
            const double f32 = time_sum_us(comm, MUSTER_F32, bytes);
            const double bf16 = time_sum_us(comm, MUSTER_BF16, bytes);
            if (muster_comm_rank(comm) == 0)
                printf("{\"round\":%ld,\"bytes\":%zu,\"f16\":%f,\"f32\":%f,\"bf16\":%f}\n", round,
                       bytes, f16, f32, bf16);
        }
    }
    require(muster_node_finish(node, &error) == MUSTER_OK, error.message);
    muster_comm_free(comm);
    muster_node_free(node);
    return EXIT_SUCCESS;
}
