#include "tests/support/expectation.h"

#include <assert.h>

const char *const expectation_names[] = {
    "allreduce",      "allgather",       "broadcast",  "barrier", "reduce",
    "reduce_scatter", "reduce_scatterv", "allgatherv", "gather",  "scatter",
    "alltoall",       "alltoallv",       NULL};

bool expectation_reduces(muster_operation operation)
{
    return operation == MUSTER_ALLREDUCE || operation == MUSTER_REDUCE ||
           operation == MUSTER_REDUCE_SCATTER || operation == MUSTER_REDUCE_SCATTERV;
}

/* The length of the block that `from` has for `to`. */
static size_t block(const muster_collective *call, int32_t from, int32_t to, bool is_in_place)
{
    int32_t quarters = 4;
    if (call->operation == MUSTER_ALLGATHERV || call->operation == MUSTER_REDUCE_SCATTERV)
        quarters = (4 + 3 * (call->operation == MUSTER_ALLGATHERV ? from : to)) % 5;
    if (call->operation == MUSTER_ALLTOALLV)
        quarters = (4 + from + (is_in_place ? 1 : 2) * to) % 5;
    return call->count * (size_t)quarters / 4;
}

static size_t start_of(const muster_collective *call, int32_t from, int32_t to, bool is_in_place)
{
    size_t start = 0;
    for (int32_t earlier = 0; earlier < to; earlier++)
        start += block(call, from, earlier, is_in_place);
    return start;
}

static void add(struct expectation *expectation, struct piece piece)
{
    expectation->pieces[expectation->piece_count++] = piece;
    expectation->out_total += piece.count;
}

void expectation_init(struct expectation *expectation, muster_collective *call, int32_t rank,
                      int32_t size, bool is_in_place)
{
    const muster_operation operation = call->operation;
    const bool is_to_all = operation == MUSTER_ALLTOALL || operation == MUSTER_ALLTOALLV;
    const bool scatters = is_to_all || operation == MUSTER_REDUCE_SCATTER ||
                          operation == MUSTER_REDUCE_SCATTERV || operation == MUSTER_SCATTER;
    const bool gathers = is_to_all || operation == MUSTER_ALLGATHER ||
                         operation == MUSTER_ALLGATHERV || operation == MUSTER_GATHER;
    const bool has_input =
        operation != MUSTER_BARRIER && (operation != MUSTER_SCATTER || rank == call->root);
    const bool has_output =
        operation != MUSTER_BARRIER &&
        ((operation != MUSTER_REDUCE && operation != MUSTER_GATHER) || rank == call->root);
    assert(size <= EXPECTATION_RANKS);

    *expectation = (struct expectation){0};
    call->in_counts = expectation->in_counts;
    call->out_counts = expectation->out_counts;
    if (has_input)
        expectation->in_total = scatters ? start_of(call, rank, size, is_in_place)
                                         : block(call, rank, rank, is_in_place);
    for (int32_t other = 0; other < size; other++) {
        expectation->in_counts[other] = block(call, rank, other, is_in_place);
        expectation->out_counts[other] = block(call, other, rank, is_in_place);
        if (other == rank && !scatters)
            expectation->in_offset = expectation->out_total;
        if (has_output && gathers)
            add(expectation,
                (struct piece){expectation->out_counts[other], other,
                               scatters ? start_of(call, other, rank, is_in_place) : 0});
    }
    if (has_output && !gathers) {
        const size_t start = scatters ? start_of(call, 0, rank, is_in_place) : 0;
        add(expectation,
            (struct piece){block(call, 0, rank, is_in_place),
                           expectation_reduces(operation) ? FROM_ALL : call->root, start});
        expectation->out_offset = has_input ? start : 0;
    }
}
