/* Allreduce for several ranks on each of several hosts: a reduce to each host's leader, an
 * allreduce among the leaders, and a broadcast back. Only leaders use the network, so the data
 * crosses it as often as if each host had one rank. */
#include "client/algorithms/algorithm.h"

/* Above this many elements, the leaders go round a ring. */
enum {
    DOUBLING_COUNT = 16 * 1024
};

/* Runs a round of another algorithm within a subset of the ranks. The output buffer serves as the
 * scratch, since every rank of an allreduce has one. */
static void run_within(const struct rank_subset *subset, algorithm *inner,
                       const struct shape *shape, enum buffer_name input, uint32_t index,
                       struct round *round)
{
    inner(&(struct shape){.rank = subset->place, .size = subset->size, .count = shape->count},
          index, round);
    for (struct move *move = round->moves; move < round->moves + round->count; move++) {
        move->peer = subset->ranks[move->peer];
        move->source.buffer = move->source.buffer == BUFFER_INPUT ? input : BUFFER_OUTPUT;
        move->target.buffer = BUFFER_OUTPUT;
    }
}

bool allreduce_two_level(const struct shape *shape, uint32_t index, struct round *round)
{
    const struct rank_subset *local = &shape->hosts->local;
    const struct rank_subset *leaders = &shape->hosts->leaders;
    const bool is_ring = shape->count > DOUBLING_COUNT;
    const uint32_t within = doublings_to(local->size);
    const uint32_t leader_rounds =
        is_ring ? 2 * (leaders->size - 1) : doublings_to(leaders->size) + 1;
    const uint32_t between = local->place == 0 && leaders->size > 1 ? leader_rounds : 0;

    if (index < within)
        run_within(local, reduce_binomial, shape, BUFFER_INPUT, index, round);
    else if (index < within + between)
        run_within(leaders, is_ring ? allreduce_ring : allreduce_recursive_doubling, shape,
                   local->size > 1 ? BUFFER_OUTPUT : BUFFER_INPUT, index - within, round);
    else if (index < 2 * within + between)
        run_within(local, broadcast_binomial, shape, BUFFER_OUTPUT, index - within - between,
                   round);
    return index < 2 * within + between;
}
