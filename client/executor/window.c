#include "client/executor/window.h"

#include <string.h>

#include "client/algorithms/algorithm.h"

static uint8_t *locate(const struct executor *executor, struct place place)
{
    const struct collective *call = &executor->call;
    if (place.buffer == BUFFER_SCRATCH)
        return call->scratch + (2 * executor->segment.count * executor->batch_place + place.start) *
                                   call->element_bytes;
    uint8_t *buffer = place.buffer == BUFFER_INPUT ? (uint8_t *)call->input : call->output;
    return buffer + (executor->segment.skipped + place.start) * call->element_bytes;
}

static void add_transfer(struct executor *executor, const struct move *move)
{
    struct transfer *transfer = &executor->window[executor->count];
    /* The header is not cleared, because that would cost a short call a tenth of its time. */
    memset(transfer, 0, offsetof(struct transfer, header));
    transfer->kind = move->kind;
    transfer->peer = move->peer;
    transfer->size = move->count * executor->call.element_bytes;
    transfer->is_peer_first = move->is_peer_first;
    if (transfer->size > 0 && move->kind != MOVE_RECEIVE)
        transfer->source = locate(executor, move->source);
    if (transfer->size > 0 && move->kind != MOVE_SEND)
        transfer->target = locate(executor, move->target);
    if (move->kind != MOVE_COPY || transfer->source != transfer->target)
        executor->count++;
}

/* Starts a batch at the current segment. A last segment that is shorter gets a batch of its own,
 * because it may have other rounds. */
static void start_batch(struct executor *executor)
{
    const struct collective *call = &executor->call;
    const struct shape *segment = &executor->segment;
    const size_t left = call->shape.count - segment->skipped;
    executor->round = 0;
    executor->batch_place = 0;
    executor->batch_size = segment->count > 0 && left > segment->count
                               ? (uint32_t)MIN(call->depth, left / segment->count)
                               : 1;
}

/* Goes on to the same round of the batch's next segment, or to the next round of its first. */
static void step_in_batch(struct executor *executor)
{
    struct shape *segment = &executor->segment;
    if (++executor->batch_place < executor->batch_size) {
        segment->skipped += segment->count;
        return;
    }
    segment->skipped -= (executor->batch_size - 1) * segment->count;
    executor->batch_place = 0;
    executor->round++;
}

void window_fill(struct executor *executor)
{
    const struct collective *call = &executor->call;
    struct shape *segment = &executor->segment;
    const size_t length = SHALLOW_TRANSFERS + 2 * (call->depth - 1);
    while (!executor->has_planned_all && executor->count + ROUND_MOVES <= length) {
        struct round round;
        round.count = 0;
        if (call->choice.algorithm(segment, executor->round, &round)) {
            for (size_t i = executor->moves_made; i < round.count; i++)
                add_transfer(executor, &round.moves[i]);
            executor->moves_made = 0;
            step_in_batch(executor);
        } else {
            segment->skipped += executor->batch_size * segment->count;
            segment->count = MIN(segment->count, call->shape.count - segment->skipped);
            executor->has_planned_all = segment->count == 0;
            start_batch(executor);
        }
    }
}

void window_start(struct executor *executor, struct call_position from)
{
    const struct collective *call = &executor->call;
    const bool is_one_segment =
        call->shape.count * call->element_bytes <= call->choice.segment_bytes;
    executor->segment = call->shape;
    executor->segment.skipped = 0;
    if (!is_one_segment)
        executor->segment.count = MAX(call->choice.segment_bytes / call->element_bytes, 1);
    start_batch(executor);
    executor->round = from.round;
    executor->moves_made = from.move;
    executor->has_planned_all = false;
    executor->count = 0;
    executor->carried = 0;
    window_fill(executor);
}
