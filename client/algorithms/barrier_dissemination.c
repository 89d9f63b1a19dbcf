/* A barrier by dissemination: ceil(log p) rounds of one empty message. After each, a rank has
 * heard, at first or second hand, from twice as many as before. Among a power of two, ranks pair
 * up instead: that takes half the links, and the ones that allreduce needs too. */
#include "client/algorithms/algorithm.h"

bool barrier_dissemination(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t distance = 1U << index;
    if (distance >= shape->size)
        return false;

    const struct span nothing = {0, 0};
    const uint32_t p = shape->size;
    const bool pairs_up = (p & (p - 1)) == 0;
    round_send(round, pairs_up ? shape->rank ^ distance : (shape->rank + distance) % p,
               BUFFER_OUTPUT, nothing);
    round_receive_copy(round, pairs_up ? shape->rank ^ distance : (shape->rank + p - distance) % p,
                       nothing);
    return true;
}
