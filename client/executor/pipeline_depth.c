#include "client/executor/pipeline_depth.h"

enum {
    EXCHANGES = 2,
    /* Each segment in flight covers this much of the round trip at 10 Gbit/s. */
    SEGMENT_US = 800
};

static void keep_greater(void *out, const void *a, const void *b, size_t count UNUSED)
{
    *(uint8_t *)out = MAX(*(const uint8_t *)a, *(const uint8_t *)b);
}

bool pipeline_depth_next_exchange(struct depth_agreement *agreement, const struct collective *call,
                                  struct collective *exchange)
{
    if (agreement->longest_round_trip_us == NULL || agreement->exchanges_done == EXCHANGES)
        return false;
    const int64_t round_trip_us = agreement->longest_round_trip_us(agreement->context);
    agreement->depth = (uint8_t)MIN(1 + round_trip_us / SEGMENT_US, LIMIT_PIPELINE_DEPTH);
    agreement->exchanges_done++;
    /* An algorithm like the call's own needs the links that the call will use. */
    const struct shape *shape = &call->shape;
    *exchange = (struct collective){
        .header = call->header,
        .choice = {.algorithm = selection_find(MUSTER_ALLREDUCE, call->choice.method),
                   .segment_bytes = SIZE_MAX},
        .depth = 1,
        .shape = {.rank = shape->rank,
                  .size = shape->size,
                  .count = 1,
                  .stride = 1,
                  .hosts = shape->hosts},
        .input = &agreement->depth,
        .output = &agreement->depth,
        .element_bytes = 1,
        .reduce = keep_greater,
        .operands = call->operands,
        .operand_bytes = call->operand_bytes};
    return true;
}
