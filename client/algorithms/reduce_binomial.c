/* Reduce up a binomial tree, for small inputs: ceil(log p) rounds, in each of which half of the
 * ranks that are left hand over all that they have gathered. */
#include "client/algorithms/algorithm.h"

bool reduce_binomial(const struct shape *shape, uint32_t index, struct round *round)
{
    if (index >= doublings_to(shape->size))
        return false;

    const uint32_t distance = 1U << index;
    const uint32_t from_root = (shape->rank + shape->size - shape->root) % shape->size;
    const struct span all = {0, shape->count};
    const enum buffer_name sum = from_root == 0 ? BUFFER_OUTPUT : BUFFER_SCRATCH;
    /* The last rank receives in no round, so its data stays in the input. */
    const enum buffer_name held = index == 0 || from_root + 1 == shape->size ? BUFFER_INPUT : sum;
    if (from_root % (2 * distance) == distance)
        round_send(round, (shape->rank + shape->size - distance) % shape->size, held, all);
    else if (from_root % (2 * distance) == 0 && from_root + distance < shape->size)
        round_receive_reduce_into(round, shape, (shape->rank + distance) % shape->size, held, all,
                                  (struct place){sum, 0});
    return true;
}
