/* Gather straight to the root: p-1 messages, none passed on, so the root's link sets the time. */
#include "client/algorithms/algorithm.h"

bool gather_direct(const struct shape *shape, uint32_t index, struct round *round)
{
    const bool is_root = shape->rank == shape->root;
    if (index >= (is_root ? shape->size : 1))
        return false;

    const struct span block = block_of(shape, NULL, index);
    if (!is_root)
        round_send(round, shape->root, BUFFER_INPUT, block);
    else if (index == shape->root)
        round_copy_input(round, 0, block);
    else
        round_receive_copy(round, index, block);
    return true;
}
