/* Allreduce around a ring, for large inputs: 2(p-1) rounds that each move 1/p of the data. Every
 * block goes round once to gather the contributions, and once more to deliver their sum. */
#include "client/algorithms/algorithm.h"

bool allreduce_ring(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t size = shape->size;
    if (index + 2 >= 2 * size)
        return false;

    /* What arrives in one round is what leaves in the next. */
    const uint32_t leaving = (shape->rank + 2 * size - index) % size;
    const struct span arriving = span_block(shape->count, size, (leaving + size - 1) % size);
    const uint32_t behind = (shape->rank + size - 1) % size;

    round_send(round, (shape->rank + 1) % size, index == 0 ? BUFFER_INPUT : BUFFER_OUTPUT,
               span_block(shape->count, size, leaving));
    if (index + 1 < size)
        round_receive_reduce(round, shape, behind, BUFFER_INPUT, arriving);
    else
        round_receive_copy(round, behind, arriving);
    return true;
}
