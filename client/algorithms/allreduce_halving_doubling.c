/* Allreduce by halving and doubling, for medium inputs: 2 log p rounds that together move the data
 * twice, and two more that each move all of it if p is no power of two. A rank gives away half of
 * its share until it alone holds a block, and then retraces its steps. */
#include "client/algorithms/fold.h"

/* What a rank keeps after halving at this level. The lowest bit decides first, so that the largest
 * halves pass between neighbours, which are likeliest to share a host. */
static struct span share_of(size_t count, uint32_t rank, uint32_t level)
{
    struct span share = {0, count};
    for (uint32_t bit = 0; bit <= level; bit++) {
        const struct span half = span_block(share.count, 2, rank >> bit & 1);
        share = (struct span){share.start + half.start, half.count};
    }
    return share;
}

static void swap_halves(const struct shape *shape, const struct fold *fold, uint32_t index,
                        struct round *round)
{
    const bool is_halving = index < fold->levels;
    const uint32_t level = is_halving ? index : 2 * fold->levels - 1 - index;
    const uint32_t other = fold->rank ^ (1U << level);
    const uint32_t peer = fold_peer(fold, other);
    const struct span ours = share_of(shape->count, fold->rank, level);
    const struct span theirs = share_of(shape->count, other, level);

    round_send(round, peer, fold_source(fold, index), is_halving ? theirs : ours);
    if (is_halving)
        round_receive_reduce(round, shape, peer, fold_source(fold, index), ours);
    else
        round_receive_copy(round, peer, theirs);
}

bool allreduce_halving_doubling(const struct shape *shape, uint32_t index, struct round *round)
{
    return fold_around(shape, 2, swap_halves, index, round);
}
