/* A barrier by dissemination: ceil(log p) rounds of one empty message. After each, a rank has
 * heard, at first or second hand, from twice as many as before. */
#include "client/algorithms/algorithm.h"

bool barrier_dissemination(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t distance = 1U << index;
    if (distance >= shape->size)
        return false;

    const struct span nothing = {0, 0};
    round_send(round, (shape->rank + distance) % shape->size, BUFFER_OUTPUT, nothing);
    round_receive_copy(round, (shape->rank + shape->size - distance) % shape->size, nothing);
    return true;
}
