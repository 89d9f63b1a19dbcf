/* Times a call that every rank makes together. It needs only a barrier and an allreduce. */
#pragma once

#include <muster/muster.h>

/* The time of one call, taken in each sample from whichever rank was slowest. */
struct bench_result {
    double median_us;
    double fastest_us;
    int64_t calls;
};

struct bench_timer {
    muster_comm *comm;
    int64_t duration_ms;
    muster_status (*call)(void *context, muster_error *error);
    void *context;
};

muster_status bench_timer_run(const struct bench_timer *timer, struct bench_result *result,
                              muster_error *error);
