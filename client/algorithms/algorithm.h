/* An algorithm is a pure function from a shape and a round's number to a few moves. It knows
 * nothing of links, bytes or time. Positions and counts are in elements.
 *
 * The result must be right if each round's sends and copies read the buffers as they were before
 * that round, and its receives then write them. The executor overlaps rounds where it can.
 *
 * A long call runs its algorithm once for each segment. Positions in the input and the output are
 * then moved on by `skipped`; the scratch is used afresh, and holds two segments. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/macros.h"

enum {
    ROUND_MOVES = 4
};

/* Some of the ranks, in rising order, and this rank's place among them if it has one. */
struct rank_subset {
    const uint32_t *ranks;
    uint32_t size;
    uint32_t place;
};

struct hosts {
    struct rank_subset local;
    struct rank_subset leaders; /* The lowest rank of each host. */
};

/* Everything that an algorithm knows about a call. */
struct shape {
    uint32_t rank;
    uint32_t size;
    uint32_t root;
    /* The length of one rank's block, or of the longest if they differ. Within a segment, it is the
     * length of that segment's share. */
    size_t count;
    size_t skipped; /* How many elements of each block the earlier segments have covered. */
    size_t stride;  /* The value of `count` for the whole call. */
    /* If the blocks differ in length, these lists hold the start of each, and then the end of the
     * last. Otherwise they are NULL. */
    const size_t *input_starts;
    const size_t *output_starts;
    const struct hosts *hosts;
};

struct span {
    size_t start;
    size_t count;
};

enum buffer_name {
    BUFFER_INPUT,
    BUFFER_OUTPUT,
    BUFFER_SCRATCH
};
enum move_kind {
    MOVE_SEND,
    MOVE_RECEIVE,
    MOVE_REDUCE,
    MOVE_COPY
};

struct place {
    enum buffer_name buffer;
    size_t start;
};

struct move {
    enum move_kind kind;
    uint32_t peer;
    size_t count;
    struct place source; /* What is sent, copied, or reduced with what arrives. */
    struct place target;
    bool is_peer_first; /* The peer's data is the left operand of the reduction. */
};

/* The moves of one round. Sends must come before receives. */
struct round {
    struct move moves[ROUND_MOVES];
    size_t count;
};

/* Fills an empty round, or returns false if `index` is past the last. A round may stay empty. */
typedef bool algorithm(const struct shape *shape, uint32_t index, struct round *round);

/* Each algorithm is defined in the file of its name, which begins with its cost. */
algorithm allreduce_recursive_doubling, allreduce_halving_doubling, allreduce_ring,
    allreduce_two_level;
algorithm reduce_binomial, reduce_chain, reduce_scatter_ring;
algorithm allgather_dissemination, allgather_ring, gather_direct, scatter_direct, alltoall_pairwise;
algorithm broadcast_binomial, broadcast_chain;
algorithm barrier_dissemination;

static inline void round_send(struct round *round, uint32_t peer, enum buffer_name source,
                              struct span span)
{
    round->moves[round->count++] = (struct move){
        .kind = MOVE_SEND, .peer = peer, .count = span.count, .source = {source, span.start}};
}

static inline void round_receive_copy(struct round *round, uint32_t peer, struct span span)
{
    round->moves[round->count++] = (struct move){.kind = MOVE_RECEIVE,
                                                 .peer = peer,
                                                 .count = span.count,
                                                 .target = {BUFFER_OUTPUT, span.start}};
}

/* Receives a span, reduces it with the same span of `with`, and writes the result to `target`.
 * client/executor/reduce_chunk.h does the arithmetic. The lower rank's data is the left operand, so
 * two ranks that swap get the same bits. */
static inline void round_receive_reduce_into(struct round *round, const struct shape *shape,
                                             uint32_t peer, enum buffer_name with, struct span span,
                                             struct place target)
{
    round->moves[round->count++] = (struct move){.kind = MOVE_REDUCE,
                                                 .peer = peer,
                                                 .count = span.count,
                                                 .source = {with, span.start},
                                                 .target = target,
                                                 .is_peer_first = peer < shape->rank};
}

static inline void round_receive_reduce(struct round *round, const struct shape *shape,
                                        uint32_t peer, enum buffer_name with, struct span span)
{
    round_receive_reduce_into(round, shape, peer, with, span,
                              (struct place){BUFFER_OUTPUT, span.start});
}

static inline void round_copy_input(struct round *round, size_t input_start, struct span output)
{
    round->moves[round->count++] = (struct move){.kind = MOVE_COPY,
                                                 .peer = 0,
                                                 .count = output.count,
                                                 .source = {BUFFER_INPUT, input_start},
                                                 .target = {BUFFER_OUTPUT, output.start}};
}

/* Divides `count` elements into `parts` blocks that differ in length by at most one, and gives the
 * block at `index`. */
static inline struct span span_block(size_t count, uint32_t parts, uint32_t index)
{
    const size_t longer = count % parts;
    return (struct span){index * (count / parts) + MIN(index, longer),
                         count / parts + (index < longer)};
}

/* Where a rank's block starts, in a buffer that has one for each rank. For a rank of `size`, it
 * gives the end of the last. */
static inline size_t block_start(const struct shape *shape, const size_t *starts, uint32_t rank)
{
    return starts != NULL ? starts[rank] : rank * shape->stride;
}

/* The share of a rank's block that falls in the current segment. */
static inline struct span block_of(const struct shape *shape, const size_t *starts, uint32_t rank)
{
    const size_t start = block_start(shape, starts, rank);
    const size_t whole = block_start(shape, starts, rank + 1) - start;
    return (struct span){start,
                         whole > shape->skipped ? MIN(whole - shape->skipped, shape->count) : 0};
}

/* The number of doublings from 1 to at least `size`. */
static inline uint32_t doublings_to(uint32_t size)
{
    return size > 1 ? 32 - (uint32_t)__builtin_clz(size - 1) : 0;
}
