/* Broadcast along a chain, for large inputs: each rank moves the data once, and the last waits p-1
 * hops for the first byte. It is a pipeline, since the executor passes bytes on as they arrive. */
#include "client/algorithms/algorithm.h"

bool broadcast_chain(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t ahead = (shape->rank + 1) % shape->size;
    const struct span all = {0, shape->count};
    if (index == 0 && shape->rank != shape->root)
        round_receive_copy(round, (shape->rank + shape->size - 1) % shape->size, all);
    if (index == 1 && ahead != shape->root)
        round_send(round, ahead, BUFFER_OUTPUT, all);
    return index < 2;
}
