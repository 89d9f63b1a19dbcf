#include "client/cli/bench/bench.h"

#include <stdlib.h>

#include "common/base/error.h"

enum {
    PERIOD = 251 /* The test pattern's period is prime, so that a misplaced block shows. Its sums
                    stay exact in a float. */
};

struct trial {
    muster_comm *comm;
    enum bench_operation operation;
    size_t rank;
    size_t size;
    size_t count;
    size_t output_blocks;
    float *input; /* NULL in place; otherwise it has a block for each rank. */
    float *output;
    size_t root; /* The root advances with each call, so that one rank cannot run ahead. */
    struct bench_device *device;
};

static muster_status call_on_device(struct trial *trial, muster_error *error)
{
    static const muster_operation operations[] = {
        [BENCH_ALLREDUCE] = MUSTER_ALLREDUCE,           [BENCH_ALLGATHER] = MUSTER_ALLGATHER,
        [BENCH_BROADCAST] = MUSTER_BROADCAST,           [BENCH_BARRIER] = MUSTER_BARRIER,
        [BENCH_REDUCE_SCATTER] = MUSTER_REDUCE_SCATTER, [BENCH_ALLTOALL] = MUSTER_ALLTOALL,
    };
    trial->root = (trial->root + 1) % trial->size;
    const muster_collective collective = {sizeof collective,    operations[trial->operation],
                                          MUSTER_F32,           MUSTER_SUM,
                                          (int32_t)trial->root, trial->input,
                                          .count = trial->count};
    return bench_device_run(trial->device, collective, error);
}

static muster_status call(void *context, muster_error *error)
{
    struct trial *trial = context;
    muster_comm *comm = trial->comm;
    float *out = trial->output;
    if (trial->device != NULL)
        return call_on_device(trial, error);
    switch (trial->operation) {
    case BENCH_ALLREDUCE:
        return muster_allreduce(comm, out, out, trial->count, MUSTER_F32, MUSTER_SUM, error);
    case BENCH_ALLGATHER:
        return muster_allgather(comm, out, out, trial->count, MUSTER_F32, error);
    case BENCH_BROADCAST:
        trial->root = trial->root + 1 < trial->size ? trial->root + 1 : 0;
        return muster_broadcast(comm, out, trial->count, MUSTER_F32, (int32_t)trial->root, error);
    case BENCH_REDUCE_SCATTER:
        return muster_reduce_scatter(comm, trial->input, out, trial->count, MUSTER_F32, MUSTER_SUM,
                                     error);
    case BENCH_ALLTOALL:
        return muster_alltoall(comm, trial->input, out, trial->count, MUSTER_F32, error);
    default:
        return muster_barrier(comm, error);
    }
}

static float input_of(size_t rank, size_t block, size_t index)
{
    return (float)((index + 7 * rank + 31 * block) % PERIOD);
}

static float sum_of(const struct trial *trial, size_t block, size_t index)
{
    float sum = 0;
    for (size_t rank = 0; rank < trial->size; rank++)
        sum += input_of(rank, block, index);
    return sum;
}

static float output_of(const struct trial *trial, size_t block, size_t index)
{
    switch (trial->operation) {
    case BENCH_ALLREDUCE:
        return sum_of(trial, 0, index);
    case BENCH_REDUCE_SCATTER:
        return sum_of(trial, trial->rank, index);
    case BENCH_ALLTOALL:
        return input_of(block, trial->rank, index);
    default:
        return input_of(trial->operation == BENCH_BROADCAST ? trial->root : block, 0, index);
    }
}

static void fill(const struct trial *trial, float *to, size_t block)
{
    for (size_t i = 0; i < trial->count; i++)
        to[i] = i < PERIOD ? input_of(trial->rank, block, i) : to[i - PERIOD];
}

static muster_status call_with_copies(struct trial *trial, muster_error *error)
{
    const size_t block_bytes = trial->count * sizeof(float);
    muster_status status = bench_device_put(trial->device, true, trial->output,
                                            trial->output_blocks * block_bytes, error);
    if (status == MUSTER_OK && trial->input != NULL)
        status =
            bench_device_put(trial->device, false, trial->input, trial->size * block_bytes, error);
    if (status == MUSTER_OK)
        status = call(trial, error);
    return status == MUSTER_OK ? bench_device_get_output(trial->device, trial->output, error)
                               : status;
}

static muster_status check(struct trial *trial, muster_error *error)
{
    for (size_t i = 0; i < trial->output_blocks * trial->count; i++)
        trial->output[i] = -1;
    if (trial->input == NULL)
        fill(trial, trial->output + trial->rank % trial->output_blocks * trial->count, 0);
    for (size_t block = 0; trial->input != NULL && block < trial->size; block++)
        fill(trial, trial->input + block * trial->count, block);

    const muster_status status =
        trial->device != NULL ? call_with_copies(trial, error) : call(trial, error);
    for (size_t block = 0; status == MUSTER_OK && block < trial->output_blocks; block++) {
        const float *found = trial->output + block * trial->count;
        for (size_t i = 0; i < trial->count; i++) {
            const float expected = i < PERIOD ? output_of(trial, block, i) : found[i - PERIOD];
            if (found[i] != expected)
                return error_set(error, MUSTER_DATA_LOSS,
                                 "WRONG RESULT on rank %zu: element %zu is %g, not %g", trial->rank,
                                 block * trial->count + i, found[i], expected);
        }
    }
    return status;
}

static bool allocate(struct trial *trial)
{
    const bool gathers = trial->operation == BENCH_ALLGATHER || trial->operation == BENCH_ALLTOALL;
    trial->output_blocks = gathers ? trial->size : 1;
    trial->output = calloc(trial->count + 1, trial->output_blocks * sizeof(float));
    if (bench_is_in_place(trial->operation))
        return trial->output != NULL;
    trial->input = calloc(trial->count + 1, trial->size * sizeof(float));
    return trial->output != NULL && trial->input != NULL;
}

static muster_status measure(struct trial *trial, int64_t duration_ms, struct bench_result *result,
                             muster_error *error)
{
    const struct bench_timer timer = {trial->comm, duration_ms, call, trial};
    muster_status status = check(trial, error);
    if (status == MUSTER_OK)
        status = bench_timer_run(&timer, result, error);
    return status == MUSTER_OK ? check(trial, error) : status;
}

muster_status bench_run(const struct bench *bench, struct bench_result *result, muster_error *error)
{
    struct trial trial = {bench->comm,
                          bench->operation,
                          (size_t)muster_comm_rank(bench->comm),
                          (size_t)muster_comm_size(bench->comm),
                          bench->bytes / sizeof(float),
                          .device = bench->device};
    const muster_status status =
        allocate(&trial) ? measure(&trial, bench->duration_ms, result, error)
                         : error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                                     "there is no memory for a size of %zu bytes", bench->bytes);
    free(trial.input);
    free(trial.output);
    return status;
}
