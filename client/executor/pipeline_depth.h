/* How the members of a group agree on the depth of their long reductions.
 *
 * A segment's sum can be sent on only when the segment has arrived. With one segment at a time, a
 * call therefore moves only a block in each direction for each crossing of the network, however
 * fast the line is. A greater depth hides that delay, but on a short link it only pushes the data
 * out of the cache. So the depth follows the longest round trip in the group.
 *
 * Before a communicator's first long allreduce or reduce-scatter, the members run two allreduces of
 * one byte, with that call's header. The first opens the links. In the second, each member offers
 * the depth that its own links need, and the greatest holds for the life of the communicator. They
 * do so only if the scheduler has told them that every member can. */
#pragma once

#include "client/executor/transfer.h"

struct depth_agreement {
    /* Gives the longest round trip of this member's open links. NULL keeps the depth at 1. */
    int64_t (*longest_round_trip_us)(void *context);
    void *context;
    uint8_t exchanges_done;
    uint8_t depth; /* This member's offer, and then the result. It is 0 before the first offer. */
};

/* Whether the call has several segments, whose rounds wait for each other across the network. */
static inline bool pipeline_depth_matters(const struct collective *call)
{
    return call->shape.count * call->element_bytes > call->choice.segment_bytes &&
           call->choice.method != METHOD_CHAIN && call->choice.method != METHOD_BINOMIAL;
}

/* If the members have yet to agree, this makes `exchange` the next allreduce that they must run
 * before `call`, and returns true. */
bool pipeline_depth_next_exchange(struct depth_agreement *agreement, const struct collective *call,
                                  struct collective *exchange);

/* Gives a long call's depth, once no exchange is left. A call with few segments gets less, so that
 * it needs no scratch for more. */
static inline uint32_t pipeline_depth(const struct depth_agreement *agreement,
                                      const struct collective *call)
{
    const size_t segments = call->shape.count * call->element_bytes /
                            MAX(call->choice.segment_bytes, call->element_bytes);
    return (uint32_t)MIN(MIN(MAX(agreement->depth, 1), LIMIT_PIPELINE_DEPTH), segments);
}
