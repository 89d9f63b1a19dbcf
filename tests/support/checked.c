#include "tests/support/checked.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/tensor/half.h"

enum {
    PERIOD = 509,
    GUARD = 0xA5
};

static size_t size_of(muster_dtype dtype)
{
    static const size_t sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
    return dtype >= 0 && dtype <= MUSTER_F64 ? sizes[dtype] : 1;
}

/* Small enough that every type holds the result exactly, for as many ranks as sweeps have. */
static int64_t input_of(const struct checked_call *call, int32_t rank, size_t index)
{
    const uint64_t mixed = (index % PERIOD * 131 + (uint64_t)rank) * 0x9E3779B97F4A7C15 >> 40;
    if (call->op == MUSTER_PROD)
        return 1 + (mixed % 3 == 0);
    return (int64_t)(mixed % (size_of(call->dtype) >= 4 ? 4096 : 8));
}

static void put(muster_dtype dtype, uint8_t *at, int64_t value)
{
    const uint16_t half =
        dtype == MUSTER_F16 ? f16_narrow((float)value) : bf16_narrow((float)value);
    const float single = (float)value;
    const double real = (double)value;
    const void *bytes = &value;
    if (dtype == MUSTER_F16 || dtype == MUSTER_BF16)
        bytes = &half;
    else if (dtype == MUSTER_F32 || dtype == MUSTER_F64)
        bytes = dtype == MUSTER_F32 ? (const void *)&single : &real;
    memcpy(at, bytes, size_of(dtype));
}

static int64_t combine(muster_op op, int64_t a, int64_t b)
{
    const int64_t results[] = {
        0, a + b, op == MUSTER_PROD ? a * b : 0, a < b ? a : b, a > b ? a : b, a & b, a | b, a ^ b};
    return op > 0 && op <= MUSTER_BXOR ? results[op] : 0;
}

/* One rank's input, or with a rank of -1, the reduction of all. */
static void fill(const struct checked_call *call, int32_t rank, int32_t size, uint8_t *to)
{
    const size_t unit = size_of(call->dtype);
    for (size_t i = 0; i < call->count && i < PERIOD; i++) {
        int64_t value = input_of(call, rank < 0 ? 0 : rank, i);
        for (int32_t other = 1; rank < 0 && other < size; other++)
            value = combine(call->op, value, input_of(call, other, i));
        put(call->dtype, to + i * unit, value);
    }
    for (size_t i = PERIOD; i < call->count; i += PERIOD)
        memcpy(to + i * unit, to, (call->count - i < PERIOD ? call->count - i : PERIOD) * unit);
}

static muster_status perform(muster_comm *comm, const struct checked_call *call, uint8_t *input,
                             uint8_t *output, uint8_t *expected, muster_error *error)
{
    const int32_t rank = muster_comm_rank(comm);
    const int32_t size = muster_comm_size(comm);
    const size_t bytes = call->count * size_of(call->dtype);
    uint8_t *out = bytes > 0 ? output : NULL;
    const uint8_t *in = call->is_in_place || bytes == 0 ? out : input;
    if (strcmp(call->operation, "allreduce") == 0) {
        fill(call, rank, size, call->is_in_place ? output : input);
        fill(call, -1, size, expected);
        return muster_allreduce(comm, in, out, call->count, call->dtype, call->op, error);
    }
    if (strcmp(call->operation, "allgather") == 0) {
        fill(call, rank, size, call->is_in_place ? output + (size_t)rank * bytes : input);
        for (int32_t other = 0; other < size; other++)
            fill(call, other, size, expected + (size_t)other * bytes);
        return muster_allgather(comm, in, out, call->count, call->dtype, error);
    }
    if (strcmp(call->operation, "broadcast") == 0) {
        fill(call, rank, size, output);
        fill(call, abs(call->root), size, expected);
        return muster_broadcast(comm, out, call->count, call->dtype, call->root, error);
    }
    return strcmp(call->operation, "barrier") == 0 ? muster_barrier(comm, error)
                                                   : MUSTER_UNIMPLEMENTED;
}

muster_status checked_run(muster_comm *comm, const struct checked_call *call, muster_error *error)
{
    /* Each buffer is off by a byte from any alignment, and has a guard on either side. */
    const size_t blocks =
        strcmp(call->operation, "allgather") == 0 ? (size_t)muster_comm_size(comm) : 1;
    const size_t bytes = blocks * call->count * size_of(call->dtype) + 2;
    uint8_t *memory = malloc(3 * bytes);
    if (memory == NULL)
        return MUSTER_RESOURCE_EXHAUSTED;
    memset(memory, GUARD, 3 * bytes);
    muster_status status =
        perform(comm, call, memory + 1, memory + bytes + 1, memory + 2 * bytes + 1, error);
    if (status == MUSTER_OK && memcmp(memory + bytes, memory + 2 * bytes, bytes) != 0) {
        *error = (muster_error){.status = status = MUSTER_DATA_LOSS};
        snprintf(error->message, sizeof error->message,
                 "wrong result of %s: count %zu, dtype %d, op %d", call->operation, call->count,
                 call->dtype, call->op);
    }
    free(memory);
    return status;
}

muster_status checked_sweep(muster_comm *comm, size_t most, long *calls, muster_error *error)
{
    static const char *const operations[] = {"allreduce", "allgather", "broadcast", "barrier"};
    const size_t size = (size_t)muster_comm_size(comm);
    const size_t counts[] = {0, 1, size - 1, size, size + 1, 255, 2049, 8191, 16385, 70001, most};
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < 8 * sizeof counts / sizeof counts[0]; i++) {
        const struct checked_call call = {operations[i % 4],
                                          counts[i / 8] < most ? counts[i / 8] : most,
                                          MUSTER_F32,
                                          MUSTER_SUM,
                                          (int32_t)(i / 4 % size),
                                          i / 4 % 2};
        status = checked_run(comm, &call, error);
        ++*calls;
    }
    for (muster_dtype dtype = MUSTER_I8; dtype <= MUSTER_F64; dtype++) {
        for (muster_op op = MUSTER_SUM;
             status == MUSTER_OK && op <= (dtype < MUSTER_F16 ? MUSTER_BXOR : MUSTER_MAX); op++) {
            status = checked_run(
                comm, &(struct checked_call){"allreduce", 1031, dtype, op, 0, op % 2}, error);
            ++*calls;
        }
    }
    return status;
}
