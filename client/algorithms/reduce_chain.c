/* Reduce along a chain that ends at the root, for large inputs: each rank moves the data once, and
 * the root waits p-1 hops for the first byte. */
#include "client/algorithms/algorithm.h"

bool reduce_chain(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t behind = (shape->rank + shape->size - 1) % shape->size;
    const bool is_first = behind == shape->root;
    const bool is_root = shape->rank == shape->root;
    const struct span all = {0, shape->count};
    if (index == 0 && !is_first)
        round_receive_reduce_into(round, shape, behind, BUFFER_INPUT, all,
                                  (struct place){is_root ? BUFFER_OUTPUT : BUFFER_SCRATCH, 0});
    if (index == 1 && !is_root)
        round_send(round, (shape->rank + 1) % shape->size, is_first ? BUFFER_INPUT : BUFFER_SCRATCH,
                   all);
    return index < 2;
}
