/* Times one collective at one size, on float32, through the public API alone. */
#pragma once

#include <muster/muster.h>
#include <stddef.h>

enum bench_operation {
    BENCH_ALLREDUCE,
    BENCH_ALLGATHER,
    BENCH_BROADCAST,
    BENCH_BARRIER
};

struct bench {
    muster_comm *comm;
    enum bench_operation operation;
    size_t bytes; /* One rank's input. */
    int64_t duration_ms;
};

/* Of one call, on whichever rank was slowest in each sample. */
struct bench_result {
    double median_us;
    double fastest_us;
    int64_t calls;
};

/* All ranks call it alike. It checks every element of a call before the timed ones and of one after
 * them, and gives MUSTER_DATA_LOSS if one is wrong. */
muster_status bench_run(const struct bench *bench, struct bench_result *result,
                        muster_error *error);
