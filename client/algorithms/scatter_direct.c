/* Scatter straight from the root: p-1 messages, none passed on, so the root's link sets the time.
 */
#include "client/algorithms/algorithm.h"

bool scatter_direct(const struct shape *shape, uint32_t index, struct round *round)
{
    const struct span own = {0, shape->count};
    if (shape->rank != shape->root && index == 0)
        round_receive_copy(round, shape->root, own);
    else if (shape->rank != shape->root || index >= shape->size)
        return false;
    else if (index == shape->root)
        round_copy_input(round, block_start(shape, NULL, index), own);
    else
        round_send(round, index, BUFFER_INPUT, block_of(shape, NULL, index));
    return true;
}
