#include "tests/support/commands_collectives.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/macros.h"
#include "common/tensor/half.h"
#include "tests/support/allocations.h"
#include "tests/support/checked.h"
#include "tests/support/commands_requests.h"

static size_t count_of(const struct invocation *invocation)
{
    return (size_t)words_number(invocation->words, "count", 1);
}

/* Returns a repeatable number from -1 to 1 that uses all of a float's bits, so that a sum depends
 * on its order. */
static float noise(int32_t rank, size_t index)
{
    uint64_t mixed = (index * 1000 + (uint64_t)rank + 1) * 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9;
    return (float)(int32_t)(mixed >> 32) * 0x1p-31F;
}

static muster_status gather_strings(const struct invocation *invocation)
{
    static const size_t lengths[] = {0, 1, 5, 1000, 300000};
    const int32_t rank = muster_comm_rank(invocation->comm);
    const size_t length = lengths[(size_t)rank % COUNT_OF(lengths)];
    void *own = memset(invocation_allocate(length, 1), 'a' + rank, length);
    muster_gathered *all;
    const muster_status status = muster_allgather_bytes(invocation->comm, length > 0 ? own : NULL,
                                                        length, &all, invocation->error);
    bool is_right = status == MUSTER_OK && all->offsets[0] == 0;
    for (size_t other = 0; is_right && other < (size_t)muster_comm_size(invocation->comm);
         other++) {
        is_right =
            all->offsets[other + 1] - all->offsets[other] == lengths[other % COUNT_OF(lengths)];
        for (size_t i = all->offsets[other]; is_right && i < all->offsets[other + 1]; i++)
            is_right = all->data[i] == 'a' + other;
    }
    muster_gathered_free(all);
    free(own);
    return invocation_check_result(invocation, status, is_right);
}

static int add_bytes(void *left, const void *right, size_t count, void *element_bytes)
{
    for (size_t i = 0; i < count * *(const size_t *)element_bytes; i++)
        ((uint8_t *)left)[i] += ((const uint8_t *)right)[i];
    return 0;
}

static muster_status reduce_own_way(const struct invocation *invocation)
{
    size_t unit = (size_t)words_number(invocation->words, "bytes", 3);
    const size_t bytes = unit * count_of(invocation);
    const size_t size = (size_t)muster_comm_size(invocation->comm);
    uint8_t *data = invocation_allocate(bytes, 1);
    for (size_t i = 0; i < bytes; i++)
        data[i] = (uint8_t)(i % 251 + (size_t)muster_comm_rank(invocation->comm));
    muster_op op;
    muster_status status =
        muster_comm_add_reduction(invocation->comm,
                                  &(muster_reduction){.size = sizeof(muster_reduction),
                                                      .element_bytes = unit,
                                                      .combine = add_bytes,
                                                      .context = &unit},
                                  &op, invocation->error);
    if (status == MUSTER_OK)
        status = muster_allreduce(invocation->comm, data, data, count_of(invocation), MUSTER_CUSTOM,
                                  op, invocation->error);
    bool is_right = true;
    for (size_t i = 0; i < bytes; i++)
        is_right &= data[i] == (uint8_t)(i % 251 * size + size * (size - 1) / 2);
    free(data);
    return invocation_check_result(invocation, status, is_right);
}

/* Sums an array in parts of random lengths, after random delays, and reports a hash of the result's
 * bits. */
static muster_status sum_in_parts(const struct invocation *invocation)
{
    const size_t count = count_of(invocation);
    const int32_t rank = muster_comm_rank(invocation->comm);
    unsigned parts = (unsigned)words_number(invocation->words, "seed", 0);
    unsigned delays = parts * 1000 + (unsigned)rank;
    const bool is_whole = parts == 0;
    float *data = invocation_allocate(count, sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = noise(rank, i);
    muster_status status = MUSTER_OK;
    for (size_t done = 0, part; status == MUSTER_OK && done < count; done += part) {
        part = is_whole ? count : (size_t)rand_r(&parts) % count >> rand_r(&parts) % 8;
        part = MIN(part, count - done);
        usleep((useconds_t)rand_r(&delays) % 200);
        status = muster_allreduce(invocation->comm, data + done, data + done, part, MUSTER_F32,
                                  MUSTER_SUM, invocation->error);
    }
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = (hash + float_bits(data[i])) * 0x9E3779B97F4A7C15;
    *invocation->value = (long)(hash >> 16);
    free(data);
    return status;
}

/* Reports the worst error of a bf16 sum, in thousandths of the error of rounding the exact sum
 * once. */
static muster_status measure_bf16(const struct invocation *invocation)
{
    const size_t count = count_of(invocation);
    uint16_t *data = invocation_allocate(count, sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = bf16_narrow(1 + noise(muster_comm_rank(invocation->comm), i));
    const muster_status status = muster_allreduce(invocation->comm, data, data, count, MUSTER_BF16,
                                                  MUSTER_SUM, invocation->error);
    for (size_t i = 0; i < count; i++) {
        double exact = 0;
        for (int32_t rank = 0; rank < muster_comm_size(invocation->comm); rank++)
            exact += bf16_widen(bf16_narrow(1 + noise(rank, i)));
        *invocation->value =
            MAX(*invocation->value,
                (long)(1000 * fabs(bf16_widen(data[i]) - exact) / (exact * 0x1p-8)));
    }
    free(data);
    return status;
}

/* Reports by how many KiB an allreduce raises this process's peak memory. */
static muster_status measure_memory(const struct invocation *invocation)
{
    const size_t count = count_of(invocation);
    uint32_t *data = invocation_allocate(count, sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = (uint32_t)i;
    struct rusage before;
    struct rusage after;
    getrusage(RUSAGE_SELF, &before);
    const muster_dtype dtype = (muster_dtype)words_number(invocation->words, "dtype", MUSTER_U32);
    const muster_status status =
        muster_allreduce(invocation->comm, data, data, count * (dtype == MUSTER_U32 ? 1 : 2), dtype,
                         MUSTER_SUM, invocation->error);
    getrusage(RUSAGE_SELF, &after);
    *invocation->value = after.ru_maxrss - before.ru_maxrss;
    free(data);
    return status;
}

struct sweep_thread {
    pthread_t thread;
    muster_node *node;
    char key[16];
    int32_t size;
    muster_error error;
};

static void *run_sweep_thread(void *context)
{
    struct sweep_thread *sweep_thread = context;
    muster_comm *comm;
    long calls = 0;
    if (muster_comm_group(sweep_thread->node, sweep_thread->key, sweep_thread->size, NULL, &comm,
                          &sweep_thread->error) == MUSTER_OK)
        checked_sweep(comm, 20000, &calls, &sweep_thread->error);
    muster_comm_free(comm);
    return NULL;
}

static muster_status sweep_in_threads(const struct invocation *invocation)
{
    struct sweep_thread threads[3];
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        threads[i] = (struct sweep_thread){.node = invocation->node,
                                           .size = muster_comm_size(invocation->comm)};
        snprintf(threads[i].key, sizeof threads[i].key, "lane %zu", i);
        if (pthread_create(&threads[i].thread, NULL, run_sweep_thread, &threads[i]) != 0)
            abort();
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i].thread, NULL);
        if (threads[i].error.status != MUSTER_OK) {
            *invocation->error = threads[i].error;
            status = threads[i].error.status;
        }
    }
    return status;
}

static void *abort_soon(void *comm)
{
    usleep(20000);
    muster_comm_abort(comm, "enough");
    return NULL;
}

static muster_status abort_from_a_thread(const struct invocation *invocation)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, abort_soon, invocation->comm) != 0)
        abort();
    muster_status status;
    while ((status = muster_barrier(invocation->comm, invocation->error)) == MUSTER_OK)
        continue;
    pthread_join(thread, NULL);
    return status;
}

/* Starts barriers until one is refused, and then waits for them all. */
static muster_status fill_the_queue(const struct invocation *invocation)
{
    static muster_request *requests[2000];
    const muster_collective barrier = {.size = sizeof barrier, .operation = MUSTER_BARRIER};
    muster_error refusal;
    while (*invocation->value + 1 < (long)COUNT_OF(requests) &&
           muster_start(invocation->comm, &barrier, &requests[*invocation->value], &refusal) ==
               MUSTER_OK)
        ++*invocation->value;
    return muster_request_wait_all(requests, (size_t)*invocation->value + 1, invocation->error);
}

/* Reports how many allocations happen when calls repeat with kinds and sizes that came before. */
static muster_status repeat_calls(const struct invocation *invocation)
{
    enum {
        COUNT = 100000
    };
    const size_t size = (size_t)muster_comm_size(invocation->comm);
    float *in = invocation_allocate(size * COUNT, sizeof *in);
    float *out = invocation_allocate(size * COUNT, sizeof *out);
    size_t *counts = invocation_allocate(size, sizeof *counts);
    muster_status status = MUSTER_OK;
    for (int round = 0; round < 12; round++) {
        const size_t count = round % 3 == 0 ? COUNT : round % 3 == 1 ? 1 : 5000;
        if (round == 6)
            *invocation->value = -allocations_counted();
        for (size_t rank = 0; rank < size; rank++)
            counts[rank] = count;
        for (muster_operation operation = 1; status == MUSTER_OK && operation <= MUSTER_ALLTOALLV;
             operation++) {
            muster_request *request;
            status = muster_start(invocation->comm,
                                  &(muster_collective){.size = sizeof(muster_collective),
                                                       .operation = operation,
                                                       .dtype = MUSTER_F16,
                                                       .op = MUSTER_AVG,
                                                       .root = 0,
                                                       .in = in,
                                                       .out = out,
                                                       .count = count,
                                                       .in_counts = counts,
                                                       .out_counts = counts},
                                  &request, invocation->error);
            if (status == MUSTER_OK)
                status = muster_request_wait(request, invocation->error);
            if (status == MUSTER_OK)
                status = muster_allreduce(invocation->comm, in, out, count, MUSTER_F32, MUSTER_SUM,
                                          invocation->error);
        }
    }
    *invocation->value += allocations_counted();
    /* Check that the counter works: it must have seen this function's own three allocations. */
    status = invocation_check_result(invocation, status, allocations_counted() >= 3);
    free(in);
    free(out);
    free(counts);
    return status;
}

muster_status commands_collectives_run(const struct invocation *invocation)
{
    static const struct command commands[] = {
        {"strings", gather_strings},    {"own", reduce_own_way},    {"parts", sum_in_parts},
        {"bf16", measure_bf16},         {"memory", measure_memory}, {"threads", sweep_in_threads},
        {"abort", abort_from_a_thread}, {"queue", fill_the_queue},  {"repeat", repeat_calls}};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(words_at(invocation->words, 1), commands[i].name) == 0)
            return commands[i].run(invocation);
    }
    return commands_requests_run(invocation);
}
