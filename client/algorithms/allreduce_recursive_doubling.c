/* Allreduce by recursive doubling, for small inputs: log p rounds that each move all of the data,
 * and two more if p is no power of two. */
#include "client/algorithms/fold.h"

static void swap_all(const struct shape *shape, const struct fold *fold, uint32_t index,
                     struct round *round)
{
    const uint32_t peer = fold_peer(fold, fold->rank ^ (1U << index));
    const struct span all = {0, shape->count};
    round_send(round, peer, fold_source(fold, index), all);
    round_receive_reduce(round, shape, peer, fold_source(fold, index), all);
}

bool allreduce_recursive_doubling(const struct shape *shape, uint32_t index, struct round *round)
{
    return fold_around(shape, 1, swap_all, index, round);
}
