/* Allgather around a ring, for large inputs: p-1 rounds that each pass on one rank's block. */
#include "client/algorithms/algorithm.h"

bool allgather_ring(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t size = shape->size;
    if (index + 1 >= size)
        return false;

    const uint32_t ahead = (shape->rank + 1) % size;
    const uint32_t leaving = (shape->rank + size - index) % size;
    const struct span block = block_of(shape, shape->output_starts, leaving);
    if (index == 0) {
        round_send(round, ahead, BUFFER_INPUT, (struct span){0, block.count});
        round_copy_input(round, 0, block);
    } else {
        round_send(round, ahead, BUFFER_OUTPUT, block);
    }
    round_receive_copy(round, (shape->rank + size - 1) % size,
                       block_of(shape, shape->output_starts, (leaving + size - 1) % size));
    return true;
}
