/* Allgather by dissemination (Bruck), for small inputs: ceil(log p) rounds, in each of which a rank
 * doubles the run of blocks that it holds. Blocks go straight to their places, so a run that passes
 * the last rank travels as two messages. */
#include "client/algorithms/algorithm.h"

/* Gives the run of blocks from `first` on as one span, or as two if it wraps around. Returns how
 * many. */
static size_t split_run(const struct shape *shape, uint32_t first, uint32_t length,
                        struct span spans[2])
{
    const uint32_t before_end = MIN(length, shape->size - first);
    const size_t *starts = shape->output_starts;
    const size_t start = block_start(shape, starts, first);
    spans[0] = (struct span){start, block_start(shape, starts, first + before_end) - start};
    spans[1] = (struct span){0, block_start(shape, starts, length - before_end)};
    return before_end < length ? 2 : 1;
}

bool allgather_dissemination(const struct shape *shape, uint32_t index, struct round *round)
{
    const uint32_t held = 1U << index;
    if (held >= shape->size)
        return false;

    const uint32_t length = MIN(held, shape->size - held);
    const uint32_t behind = (shape->rank + shape->size - held) % shape->size;
    const uint32_t ahead = (shape->rank + held) % shape->size;
    struct span spans[2];
    size_t count = split_run(shape, shape->rank, length, spans);
    if (index == 0) {
        round_send(round, behind, BUFFER_INPUT, (struct span){0, spans[0].count});
        round_copy_input(round, 0, spans[0]);
    }
    for (size_t i = 0; index > 0 && i < count; i++)
        round_send(round, behind, BUFFER_OUTPUT, spans[i]);

    count = split_run(shape, ahead, length, spans);
    for (size_t i = 0; i < count; i++)
        round_receive_copy(round, ahead, spans[i]);
    return true;
}
