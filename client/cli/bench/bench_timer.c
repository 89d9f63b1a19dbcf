#include "client/cli/bench/bench_timer.h"

#include <stdlib.h>

#include "common/base/clock.h"

enum {
    BATCH_NS = 500000, /* Short calls are timed in batches of about this long. */
    WARM_UP_NS = 20000000,
    LEAST_SAMPLES = 5,
    MOST_SAMPLES = 1000,
};

static muster_status time_batch(const struct bench_timer *timer, int64_t calls, int64_t *elapsed_ns,
                                muster_error *error)
{
    muster_comm *comm = timer->comm;
    muster_status status = muster_barrier(comm, error);
    const int64_t start_ns = clock_now_ns();
    for (int64_t i = 0; status == MUSTER_OK && i < calls; i++)
        status = timer->call(timer->context, error);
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

muster_status bench_timer_run(const struct bench_timer *timer, struct bench_result *result,
                              muster_error *error)
{
    /* Every rank sees the same times, so all take the same decisions. */
    muster_status status = MUSTER_OK;
    int64_t batch = 1;
    for (int64_t spent_ns = 0, elapsed_ns; status == MUSTER_OK && spent_ns < WARM_UP_NS;
         spent_ns += elapsed_ns) {
        status = time_batch(timer, batch, &elapsed_ns, error);
        batch *= elapsed_ns < BATCH_NS / 2 ? 2 : 1;
    }

    int64_t samples_ns[MOST_SAMPLES];
    size_t count = 0;
    int64_t left_ns = timer->duration_ms * 1000000;
    while (status == MUSTER_OK && count < MOST_SAMPLES && (count < LEAST_SAMPLES || left_ns > 0)) {
        status = time_batch(timer, batch, &samples_ns[count], error);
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
