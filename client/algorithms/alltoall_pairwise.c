/* All-to-all in pairs: p rounds, in each of which the ranks that add up to its number swap a block.
 * What arrives lands where what leaves lay, so it also works in place. */
#include "client/algorithms/algorithm.h"

bool alltoall_pairwise(const struct shape *shape, uint32_t index, struct round *round)
{
    if (index >= shape->size)
        return false;

    const uint32_t peer = (index + shape->size - shape->rank) % shape->size;
    const struct span leaving = block_of(shape, shape->input_starts, peer);
    const struct span arriving = block_of(shape, shape->output_starts, peer);
    if (peer == shape->rank) {
        round_copy_input(round, leaving.start, arriving);
    } else {
        round_send(round, peer, BUFFER_INPUT, leaving);
        round_receive_copy(round, peer, arriving);
    }
    return true;
}
