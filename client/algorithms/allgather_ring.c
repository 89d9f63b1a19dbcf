/* Allgather around a ring, for large inputs: p-1 rounds that each pass on one rank's block. */
#include "client/algorithms/algorithm.h"

bool allgather_ring(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t size = shape->size;
    if (index + 1 >= size)
        return false;

    const uint32_t ahead = (shape->rank + 1) % size;
    const uint32_t leaving = (shape->rank + size - index) % size;
    const struct span block = {leaving * shape->count, shape->count};
    if (index == 0) {
        round_send(round, ahead, BUFFER_INPUT, (struct span){0, shape->count});
        round_copy_input(round, block);
    } else {
        round_send(round, ahead, BUFFER_OUTPUT, block);
    }
    round_receive_copy(round, (shape->rank + size - 1) % size,
                       (struct span){(leaving + size - 1) % size * shape->count, shape->count});
    return true;
}
