#include "client/cli/bench.h"

#include <stdbool.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/error.h"

enum {
    PERIOD = 251,      /* Prime, so that a misplaced block shows. Sums stay exact in a float. */
    BATCH_NS = 500000, /* Short calls are timed in batches of about this long. */
    WARM_UP_NS = 20000000,
    LEAST_SAMPLES = 5,
    MOST_SAMPLES = 1000,
};

struct trial {
    const struct bench *bench;
    int32_t rank;
    int32_t size;
    size_t count;
    float *data;
    int32_t root; /* Moves on with each call, so that one rank cannot run ahead. */
};

static muster_status call(struct trial *trial, muster_error *error)
{
    muster_comm *comm = trial->bench->comm;
    switch (trial->bench->operation) {
    case BENCH_ALLREDUCE:
        return muster_allreduce(comm, trial->data, trial->data, trial->count, MUSTER_F32,
                                MUSTER_SUM, error);
    case BENCH_ALLGATHER:
        return muster_allgather(comm, trial->data, trial->data, trial->count, MUSTER_F32, error);
    case BENCH_BROADCAST:
        trial->root = (trial->root + 1) % trial->size;
        return muster_broadcast(comm, trial->data, trial->count, MUSTER_F32, trial->root, error);
    default:
        return muster_barrier(comm, error);
    }
}

static float input_of(int32_t rank, size_t index)
{
    return (float)((index + 7 * (size_t)rank) % PERIOD);
}

static size_t blocks_of(const struct trial *trial)
{
    return trial->bench->operation == BENCH_ALLGATHER ? (size_t)trial->size : 1;
}

static void expect(const struct trial *trial, size_t block, float expected[PERIOD])
{
    const enum bench_operation operation = trial->bench->operation;
    for (size_t i = 0; i < PERIOD; i++) {
        expected[i] = input_of(operation == BENCH_BROADCAST ? trial->root : (int32_t)block, i);
        for (int32_t rank = 1; operation == BENCH_ALLREDUCE && rank < trial->size; rank++)
            expected[i] += input_of(rank, i);
    }
}

static muster_status check(struct trial *trial, muster_error *error)
{
    for (size_t block = 0; block < blocks_of(trial); block++) {
        const bool is_own = blocks_of(trial) == 1 || block == (size_t)trial->rank;
        for (size_t i = 0; i < trial->count; i++)
            trial->data[block * trial->count + i] = is_own ? input_of(trial->rank, i) : -1;
    }
    const muster_status status = call(trial, error);
    for (size_t block = 0; status == MUSTER_OK && block < blocks_of(trial); block++) {
        const float *found = trial->data + block * trial->count;
        float expected[PERIOD];
        expect(trial, block, expected);
        for (size_t i = 0; i < trial->count; i++) {
            if (found[i] != expected[i % PERIOD])
                return error_set(error, MUSTER_DATA_LOSS,
                                 "WRONG RESULT on rank %d: element %zu is %g, not %g", trial->rank,
                                 block * trial->count + i, found[i], expected[i % PERIOD]);
        }
    }
    return status;
}

static muster_status time_batch(struct trial *trial, int64_t calls, int64_t *elapsed_ns,
                                muster_error *error)
{
    muster_comm *comm = trial->bench->comm;
    muster_status status = muster_barrier(comm, error);
    const int64_t start_ns = clock_now_ns();
    for (int64_t i = 0; status == MUSTER_OK && i < calls; i++)
        status = call(trial, error);
    *elapsed_ns = clock_now_ns() - start_ns;
    return status == MUSTER_OK
               ? muster_allreduce(comm, elapsed_ns, elapsed_ns, 1, MUSTER_I64, MUSTER_MAX, error)
               : status;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static muster_status measure(struct trial *trial, struct bench_result *result, muster_error *error)
{
    /* Every rank sees the same times, so all take the same decisions. */
    muster_status status = MUSTER_OK;
    int64_t batch = 1;
    for (int64_t spent_ns = 0, elapsed_ns; status == MUSTER_OK && spent_ns < WARM_UP_NS;
         spent_ns += elapsed_ns) {
        status = time_batch(trial, batch, &elapsed_ns, error);
        batch *= elapsed_ns < BATCH_NS / 2 ? 2 : 1;
    }

    int64_t samples_ns[MOST_SAMPLES];
    size_t count = 0;
    int64_t left_ns = trial->bench->duration_ms * 1000000;
    while (status == MUSTER_OK && count < MOST_SAMPLES && (count < LEAST_SAMPLES || left_ns > 0)) {
        status = time_batch(trial, batch, &samples_ns[count], error);
        left_ns -= samples_ns[count++];
    }
    if (status != MUSTER_OK)
        return status;
    qsort(samples_ns, count, sizeof samples_ns[0], compare_times);
    const size_t middle = count / 2;
    *result =
        (struct bench_result){(double)samples_ns[middle] / (double)batch / 1000,
                              (double)samples_ns[0] / (double)batch / 1000, batch * (int64_t)count};
    return MUSTER_OK;
}

muster_status bench_run(const struct bench *bench, struct bench_result *result, muster_error *error)
{
    struct trial trial = {bench, muster_comm_rank(bench->comm), muster_comm_size(bench->comm),
                          bench->bytes / sizeof(float)};
    trial.data = calloc(trial.count + 1, blocks_of(&trial) * sizeof(float));
    if (trial.data == NULL)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "there is no memory for a size of %zu bytes", bench->bytes);
    muster_status status = check(&trial, error);
    if (status == MUSTER_OK)
        status = measure(&trial, result, error);
    if (status == MUSTER_OK)
        status = check(&trial, error);
    free(trial.data);
    return status;
}
