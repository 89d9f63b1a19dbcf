#include "client/executor/short_call.h"

#include <string.h>

#include "client/executor/reduce_chunk.h"
#include "common/base/thread.h"

static uint8_t *locate(const struct collective *call, struct place place)
{
    uint8_t *buffer = place.buffer == BUFFER_INPUT ? (uint8_t *)call->input : call->output;
    return buffer + place.start * call->element_bytes;
}

static void copy(const struct collective *call, const struct move *move, size_t size)
{
    if (size > 0 && locate(call, move->target) != locate(call, move->source))
        memcpy(locate(call, move->target), locate(call, move->source), size);
}

static bool send_whole(const struct collective *call, const struct header *header,
                       const struct move *move, size_t size, struct link *link)
{
    struct header sent = *header;
    sent.length = size;
    const uint8_t *data = size > 0 ? locate(call, move->source) : NULL;
    return link->ops->send(link, &sent, HEADER_BYTES, data, size) > 0;
}

static bool receive_whole(const struct collective *call, const struct header *header,
                          const struct move *move, size_t size, struct link *link, uint32_t polls)
{
    const uint8_t *peeked;
    ssize_t available;
    while ((available = link->ops->peek(link, HEADER_BYTES + size, &peeked)) == 0 && polls-- > 0)
        thread_relax();
    if (available < (ssize_t)(HEADER_BYTES + size) || !header_is_expected(header, size, peeked))
        return false;

    if (size > 0 && move->kind == MOVE_REDUCE) {
        struct transfer transfer;
        transfer.source = locate(call, move->source);
        transfer.target = locate(call, move->target);
        transfer.done = 0;
        transfer.is_peer_first = move->is_peer_first;
        transfer.has_reduce_failed = false;
        reduce_chunk(call, &transfer, peeked + HEADER_BYTES, move->count);
    } else if (size > 0) {
        memcpy(locate(call, move->target), peeked + HEADER_BYTES, size);
    }
    link->ops->release(link, HEADER_BYTES + size);
    return true;
}

static bool make_move(const struct collective *call, const struct header *header,
                      const struct executor *executor, const struct move *move, uint32_t polls)
{
    const size_t size = move->count * call->element_bytes;
    if (move->kind == MOVE_COPY) {
        copy(call, move, size);
        return true;
    }
    struct link *link = executor->link_to(executor->context, move->peer);
    if (link == NULL || !link->keeps_short_sends_whole || size > LINK_SHORT_BYTES)
        return false;
    return move->kind == MOVE_SEND ? send_whole(call, header, move, size, link)
                                   : receive_whole(call, header, move, size, link, polls);
}

bool short_call_run(const struct collective *call, const struct header *header,
                    const struct executor *executor, uint32_t polls, struct call_position *stopped)
{
    for (uint32_t index = 0;; index++) {
        struct round round;
        round.count = 0;
        if (!call->choice.algorithm(&call->shape, index, &round))
            return true;
        for (uint32_t i = 0; i < round.count; i++) {
            if (!make_move(call, header, executor, &round.moves[i], polls)) {
                *stopped = (struct call_position){index, i};
                return false;
            }
        }
    }
}
