#include "tests/support/checked.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/macros.h"
#include "common/tensor/half.h"

enum {
    PERIOD = 509,
    GUARD = 0xA5
};

struct checked {
    struct checked_call stated;
    muster_collective call;
    struct expectation expectation;
    muster_request *request;
    /* Each buffer is misaligned by a byte, and has a guard on either side. */
    size_t bytes;
    uint8_t *input;
    uint8_t *output;
    uint8_t *expected;
};

static size_t size_of(muster_dtype dtype)
{
    static const size_t sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, sizeof(long double)};
    return dtype >= 0 && dtype <= MUSTER_LONG_DOUBLE ? sizes[dtype] : 1;
}

/* Inputs are small enough that every type holds the result exactly, for as many ranks as sweeps
 * have. */
static int64_t input_of(const struct checked_call *call, int32_t rank, size_t index)
{
    const uint64_t mixed = (index % PERIOD * 131 + (uint64_t)rank) * 0x9E3779B97F4A7C15 >> 40;
    if (call->op == MUSTER_PROD)
        return 1 + (mixed % 3 == 0);
    return (int64_t)(mixed % (size_of(call->dtype) >= 4 ? 4096 : 8));
}

static void put(muster_dtype dtype, uint8_t *at, int64_t value, int32_t divisor)
{
    const int64_t whole = value / divisor;
    const float single = (float)value / (float)divisor;
    const double real = (double)value / divisor;
    const long double extended = (long double)value / divisor;
    const uint16_t half = dtype == MUSTER_F16 ? f16_narrow(single) : bf16_narrow(single);
    const void *const reals[] = {&half, &half, &single, &real, &extended};
    const bool is_real = dtype >= MUSTER_F16 && dtype <= MUSTER_LONG_DOUBLE;
    const bool is_padded = dtype == MUSTER_LONG_DOUBLE && LDBL_MANT_DIG == 64;
    memset(at, 0, size_of(dtype));
    memcpy(at, is_real ? reals[dtype - MUSTER_F16] : &whole, is_padded ? 10 : size_of(dtype));
}

static int64_t combine(muster_op op, int64_t a, int64_t b)
{
    const int64_t results[] = {
        0, a + b, op == MUSTER_PROD ? a * b : 0, MIN(a, b), MAX(a, b), a & b, a | b, a ^ b, a + b};
    return op > 0 && op <= MUSTER_AVG ? results[op] : 0;
}

static void fill(const struct checked_call *call, struct piece piece, int32_t size, uint8_t *to)
{
    const size_t unit = size_of(call->dtype);
    const bool is_reduced = piece.from_rank == FROM_ALL;
    for (size_t i = 0; i < piece.count && i < PERIOD; i++) {
        int64_t value = input_of(call, MAX(piece.from_rank, 0), piece.from_start + i);
        for (int32_t other = 1; is_reduced && other < size; other++)
            value = combine(call->op, value, input_of(call, other, piece.from_start + i));
        put(call->dtype, to + i * unit, value, is_reduced && call->op == MUSTER_AVG ? size : 1);
    }
    for (size_t i = PERIOD; i < piece.count; i += PERIOD)
        memcpy(to + i * unit, to, MIN(piece.count - i, PERIOD) * unit);
}

static struct checked *prepare(const muster_comm *comm, const struct checked_call *stated)
{
    const int32_t rank = muster_comm_rank(comm);
    const int32_t size = muster_comm_size(comm);
    const size_t unit = size_of(stated->dtype);
    const bool is_in_place = stated->is_in_place || stated->operation == MUSTER_BROADCAST;
    struct checked *checked = calloc(1, sizeof *checked);
    if (checked == NULL)
        abort();
    checked->stated = *stated;
    checked->call = (muster_collective){.size = sizeof checked->call,
                                        .operation = stated->operation,
                                        .dtype = stated->dtype,
                                        .op = stated->op,
                                        .root = stated->root,
                                        .count = stated->count};
    const struct expectation *expectation = &checked->expectation;
    expectation_init(&checked->expectation, &checked->call, rank, size, is_in_place);

    checked->bytes = MAX(expectation->in_total, expectation->out_total) * unit + 2;
    checked->output = malloc((is_in_place ? 2 : 3) * checked->bytes);
    if (checked->output == NULL)
        abort();
    checked->expected = checked->output + checked->bytes;
    checked->input = is_in_place ? checked->output : checked->expected + checked->bytes;
    memset(checked->output, GUARD, checked->bytes);
    fill(stated, (struct piece){expectation->in_total, rank}, size,
         checked->input + 1 + is_in_place * expectation->in_offset * unit);
    checked->call.in = expectation->in_total > 0 ? checked->input + 1 : NULL;
    checked->call.out = expectation->out_total > 0 ? checked->output + 1 : NULL;
    /* If either buffer is empty, the library cannot tell that the call is in place, so point at the
     * input itself. */
    if (is_in_place && (expectation->in_total == 0 || expectation->out_total == 0))
        checked->call.in = checked->input + 1 + expectation->in_offset * unit;

    memcpy(checked->expected, checked->output, checked->bytes);
    uint8_t *to = checked->expected + 1 + is_in_place * expectation->out_offset * unit;
    for (size_t i = 0; i < expectation->piece_count; to += expectation->pieces[i++].count * unit)
        fill(stated, expectation->pieces[i], size, to);
    return checked;
}

static muster_status conclude(struct checked *checked, muster_status status, muster_error *error)
{
    const struct checked_call *call = &checked->stated;
    if (status == MUSTER_OK && memcmp(checked->output, checked->expected, checked->bytes) != 0) {
        *error = (muster_error){.status = status = MUSTER_DATA_LOSS};
        snprintf(error->message, sizeof error->message,
                 "wrong result of %s: count %zu, dtype %d, op %d, in place %d",
                 expectation_names[call->operation - 1], call->count, call->dtype, call->op,
                 call->is_in_place);
    }
    free(checked->output);
    free(checked);
    return status;
}

static muster_status perform(muster_comm *comm, const muster_collective *c, muster_error *error)
{
    switch (c->operation) {
    case MUSTER_ALLREDUCE:
        return muster_allreduce(comm, c->in, c->out, c->count, c->dtype, c->op, error);
    case MUSTER_REDUCE:
        return muster_reduce(comm, c->in, c->out, c->count, c->dtype, c->op, c->root, error);
    case MUSTER_REDUCE_SCATTER:
        return muster_reduce_scatter(comm, c->in, c->out, c->count, c->dtype, c->op, error);
    case MUSTER_REDUCE_SCATTERV:
        return muster_reduce_scatterv(comm, c->in, c->out, c->in_counts, c->dtype, c->op, error);
    case MUSTER_ALLGATHER:
        return muster_allgather(comm, c->in, c->out, c->count, c->dtype, error);
    case MUSTER_ALLGATHERV:
        return muster_allgatherv(comm, c->in, c->out, c->out_counts, c->dtype, error);
    case MUSTER_GATHER:
        return muster_gather(comm, c->in, c->out, c->count, c->dtype, c->root, error);
    case MUSTER_SCATTER:
        return muster_scatter(comm, c->in, c->out, c->count, c->dtype, c->root, error);
    case MUSTER_ALLTOALL:
        return muster_alltoall(comm, c->in, c->out, c->count, c->dtype, error);
    case MUSTER_ALLTOALLV:
        return muster_alltoallv(comm, c->in, c->in_counts, c->out, c->out_counts, c->dtype, error);
    case MUSTER_BROADCAST:
        return muster_broadcast(comm, c->out, c->count, c->dtype, c->root, error);
    case MUSTER_BARRIER:
        return muster_barrier(comm, error);
    default:
        abort();
    }
}

muster_status checked_run(muster_comm *comm, const struct checked_call *call, muster_error *error)
{
    struct checked *checked = prepare(comm, call);
    return conclude(checked, perform(comm, &checked->call, error), error);
}

muster_status checked_start(muster_comm *comm, const struct checked_call *call,
                            struct checked **out, muster_error *error)
{
    struct checked *checked = prepare(comm, call);
    const muster_status status = muster_start(comm, &checked->call, &checked->request, error);
    /* The library must have copied the lists of counts, so overwriting them does no harm. */
    memset(&checked->expectation, GUARD, sizeof checked->expectation);
    *out = status == MUSTER_OK ? checked : NULL;
    return status == MUSTER_OK ? status : conclude(checked, status, error);
}

bool checked_test(const struct checked *checked)
{
    return muster_request_test(checked->request);
}

muster_status checked_wait(struct checked *checked, muster_error *error)
{
    return conclude(checked, muster_request_wait(checked->request, error), error);
}

muster_status checked_sweep(muster_comm *comm, size_t most, long *calls, muster_error *error)
{
    static const muster_operation reducing[] = {MUSTER_ALLREDUCE, MUSTER_REDUCE,
                                                MUSTER_REDUCE_SCATTERV};
    const size_t size = (size_t)muster_comm_size(comm);
    const size_t counts[] = {0, 1, size - 1, size, size + 1, 255, 2049, 16385, most};
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < 2 * COUNT_OF(counts); i++) {
        for (muster_operation operation = 1; status == MUSTER_OK && operation <= MUSTER_ALLTOALLV;
             operation++, ++*calls) {
            const struct checked_call call = {.operation = operation,
                                              .count = MIN(counts[i / 2], most),
                                              .dtype = MUSTER_F32,
                                              .op = MUSTER_SUM,
                                              .root = (int32_t)(i % size),
                                              .is_in_place = i % 2};
            status = checked_run(comm, &call, error);
        }
    }
    for (muster_dtype dtype = MUSTER_I8; dtype <= MUSTER_LONG_DOUBLE; dtype++) {
        for (size_t i = 0; status == MUSTER_OK && i < MUSTER_AVG * COUNT_OF(reducing); i++) {
            const muster_op op = 1 + (muster_op)(i % MUSTER_AVG);
            if (dtype >= MUSTER_F16 && op >= MUSTER_BAND && op <= MUSTER_BXOR)
                continue;
            status = checked_run(comm,
                                 &(struct checked_call){.operation = reducing[i / MUSTER_AVG],
                                                        .count = 331,
                                                        .dtype = dtype,
                                                        .op = op,
                                                        .root = 0,
                                                        .is_in_place = (dtype + op) % 2},
                                 error);
            ++*calls;
        }
    }
    return status;
}
