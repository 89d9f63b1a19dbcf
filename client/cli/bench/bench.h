/* Times one collective at one size, on float32, through the public API alone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "client/cli/bench/bench_device.h"
#include "client/cli/bench/bench_timer.h"

enum bench_operation {
    BENCH_ALLREDUCE,
    BENCH_ALLGATHER,
    BENCH_BROADCAST,
    BENCH_BARRIER,
    BENCH_REDUCE_SCATTER,
    BENCH_ALLTOALL
};

struct bench {
    muster_comm *comm;
    enum bench_operation operation;
    size_t bytes; /* The size of one block, where a buffer has a block for each rank. */
    int64_t duration_ms;
    struct bench_device *device; /* NULL for host memory. */
};

/* All-to-all and reduce-scatter get a separate output, as MPI is slow with them in place. */
static inline bool bench_is_in_place(enum bench_operation operation)
{
    return operation != BENCH_REDUCE_SCATTER && operation != BENCH_ALLTOALL;
}

/* Times the collective. All ranks call this with the same operation and size. It checks every
 * element of one call before the timed calls and of one after them, and returns MUSTER_DATA_LOSS if
 * an element is wrong. */
muster_status bench_run(const struct bench *bench, struct bench_result *result,
                        muster_error *error);
