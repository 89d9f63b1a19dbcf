/* Reduce-scatter around a ring: p-1 rounds that each move one block. A block sets out from the rank
 * after its owner, and has every contribution when it gets home. */
#include "client/algorithms/algorithm.h"

bool reduce_scatter_ring(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t size = shape->size;
    if (index + 1 >= size)
        return false;

    const uint32_t ahead = (shape->rank + 1) % size;
    const uint32_t owner = (shape->rank + size - 1 - index) % size;
    const struct span leaving = block_of(shape, shape->input_starts, owner);
    const struct span arriving = block_of(shape, shape->input_starts, (owner + size - 1) % size);

    /* The halves of the scratch take turns, so that one fills while the other drains. */
    const struct place sum = index + 2 == size
                                 ? (struct place){BUFFER_OUTPUT, 0}
                                 : (struct place){BUFFER_SCRATCH, index % 2 * shape->count};
    if (index == 0)
        round_send(round, ahead, BUFFER_INPUT, leaving);
    else
        round_send(round, ahead, BUFFER_SCRATCH,
                   (struct span){(index - 1) % 2 * shape->count, leaving.count});
    round_receive_reduce_into(round, shape, (shape->rank + size - 1) % size, BUFFER_INPUT, arriving,
                              sum);
    return true;
}
