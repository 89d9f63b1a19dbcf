/* Lets an allreduce for a power of two serve any number of ranks. The first ranks pair up: before
 * the rounds proper, the even one hands its input to the odd one, and afterwards it gets the
 * result. The ranks that remain are the core, and are numbered anew. */
#pragma once

#include "client/algorithms/algorithm.h"

struct fold {
    uint32_t levels; /* The core has 2^levels ranks. */
    uint32_t pairs;
    uint32_t rank; /* This rank's number within the core. */
    bool is_paired;
    bool is_in_core;
};

static inline struct fold fold_of(const struct shape *shape)
{
    struct fold fold = {.levels = 31 - (uint32_t)__builtin_clz(shape->size)};
    fold.pairs = shape->size - (1U << fold.levels);
    fold.is_paired = shape->rank < 2 * fold.pairs;
    fold.is_in_core = !fold.is_paired || shape->rank % 2 == 1;
    fold.rank = fold.is_paired ? shape->rank / 2 : shape->rank - fold.pairs;
    return fold;
}

static inline uint32_t fold_peer(const struct fold *fold, uint32_t core_rank)
{
    return core_rank < fold->pairs ? 2 * core_rank + 1 : core_rank + fold->pairs;
}

/* Gives the buffer that holds a core rank's data when the core's round of this number begins. */
static inline enum buffer_name fold_source(const struct fold *fold, uint32_t core_index)
{
    return core_index == 0 && !fold->is_paired ? BUFFER_INPUT : BUFFER_OUTPUT;
}

typedef void fold_core(const struct shape *shape, const struct fold *fold, uint32_t index,
                       struct round *round);

static inline bool fold_around(const struct shape *shape, uint32_t rounds_per_level,
                               fold_core *core, uint32_t index, struct round *round)
{
    const struct fold fold = fold_of(shape);
    const struct span all = {0, shape->count};
    const uint32_t core_rounds = fold.is_in_core ? rounds_per_level * fold.levels : 0;
    const uint32_t partner = shape->rank ^ 1;
    if (index >= core_rounds + 2 * fold.is_paired)
        return false;

    if (!fold.is_in_core && index == 0)
        round_send(round, partner, BUFFER_INPUT, all);
    else if (!fold.is_in_core)
        round_receive_copy(round, partner, all);
    else if (fold.is_paired && index == 0)
        round_receive_reduce(round, shape, partner, BUFFER_INPUT, all);
    else if (index - fold.is_paired < core_rounds)
        core(shape, &fold, index - fold.is_paired, round);
    else
        round_send(round, partner, BUFFER_OUTPUT, all);
    return true;
}
