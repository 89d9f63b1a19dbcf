/* Broadcast down a binomial tree, for small inputs: ceil(log p) rounds, in each of which every rank
 * that has the data sends all of it. */
#include "client/algorithms/algorithm.h"

bool broadcast_binomial(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t reached = 1U << index;
    if (reached >= shape->size)
        return false;

    const uint32_t from_root = (shape->rank + shape->size - shape->root) % shape->size;
    const struct span all = {0, shape->count};
    if (from_root < reached && from_root + reached < shape->size)
        round_send(round, (shape->rank + reached) % shape->size, BUFFER_OUTPUT, all);
    else if (from_root >= reached && from_root < 2 * reached)
        round_receive_copy(round, (shape->rank + shape->size - reached) % shape->size, all);
    return true;
}
