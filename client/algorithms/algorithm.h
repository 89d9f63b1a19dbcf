/* An algorithm is a pure function from a shape and a round's number to a few moves. It knows
 * nothing of links, bytes or time. Positions and counts are in elements.
 *
 * The result must be right if each round's sends and copies read the buffers as they were before
 * that round, and its receives then write them. The executor overlaps rounds where it can. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    ROUND_MOVES = 4
};

struct shape {
    uint32_t rank;
    uint32_t size;
    uint32_t root;
    size_t count; /* As the caller passed it; for an algorithm that runs in segments, of one. */
};

struct span {
    size_t start;
    size_t count;
};

enum buffer_name {
    BUFFER_INPUT,
    BUFFER_OUTPUT
};
enum move_kind {
    MOVE_SEND,
    MOVE_RECEIVE,
    MOVE_REDUCE,
    MOVE_COPY
};

struct move {
    enum move_kind kind;
    uint32_t peer;
    enum buffer_name source; /* What is sent, copied, or reduced with what arrives. */
    size_t source_start;
    struct span span;   /* In the output; a send uses only its count. */
    bool is_peer_first; /* The left operand of a reduction. */
};

/* Sends come before receives. */
struct round {
    struct move moves[ROUND_MOVES];
    size_t count;
};

/* Fills an empty round, or returns false if `index` is past the last. A round may stay empty. */
typedef bool algorithm(const struct shape *shape, uint32_t index, struct round *round);

algorithm allreduce_recursive_doubling, allreduce_halving_doubling, allreduce_ring;
algorithm allgather_dissemination, allgather_ring;
algorithm broadcast_binomial, broadcast_chain;
algorithm barrier_dissemination;

static inline void round_send(struct round *round, uint32_t peer, enum buffer_name source,
                              struct span span)
{
    round->moves[round->count++] = (struct move){MOVE_SEND, peer, source, span.start, span};
}

static inline void round_receive_copy(struct round *round, uint32_t peer, struct span span)
{
    round->moves[round->count++] = (struct move){MOVE_RECEIVE, peer, .span = span};
}

/* The lower rank's data is the left operand, so two ranks that swap get the same bits. */
static inline void round_receive_reduce(struct round *round, const struct shape *shape,
                                        uint32_t peer, enum buffer_name with, struct span span)
{
    round->moves[round->count++] =
        (struct move){MOVE_REDUCE, peer, with, span.start, span, peer < shape->rank};
}

/* From the start of the input. */
static inline void round_copy_input(struct round *round, struct span span)
{
    round->moves[round->count++] = (struct move){MOVE_COPY, .source = BUFFER_INPUT, .span = span};
}

/* The blocks from `first` up to `end`, of `parts` that differ in length by at most one. */
static inline struct span span_blocks(size_t count, uint32_t parts, uint32_t first, uint32_t end)
{
    const size_t each = count / parts;
    const size_t longer = count % parts;
    const size_t start = first * each + (first < longer ? first : longer);
    return (struct span){start, end * each + (end < longer ? end : longer) - start};
}

static inline struct span span_block(size_t count, uint32_t parts, uint32_t index)
{
    return span_blocks(count, parts, index, index + 1);
}
