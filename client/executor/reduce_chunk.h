/* Combines a chunk that has arrived from a peer with this rank's own elements. Every algorithm's
 * sums, such as those of a ring, are made here, by a kernel from common/tensor or by the program's
 * own function. The code is inline because it is on the path of a short call. */
#pragma once

#include <string.h>

#include "client/executor/transfer.h"
#include "common/tensor/float_mode.h"

/* The program's function is promised aligned arrays and overwrites its left one, so both are copied
 * first. Returns false if it fails. */
static inline bool call_custom_reduction(const struct collective *call, uint8_t *out,
                                         const uint8_t *a, const uint8_t *b, size_t count)
{
    uint8_t *left = call->operands + call->operand_bytes;
    uint8_t *right = left + call->operand_bytes;
    const size_t most = call->operand_bytes / call->element_bytes;
    for (size_t done = 0; done < count; done += most) {
        const size_t offset = done * call->element_bytes;
        const size_t size = MIN(most, count - done) * call->element_bytes;
        memcpy(left, a + offset, size);
        memcpy(right, b + offset, size);
        if (call->own->combine(left, right, MIN(most, count - done), call->own->context) != 0)
            return false;
        memcpy(out + offset, left, size);
    }
    return true;
}

/* Reduces `count` elements at `theirs` with the next ones of the transfer's source, writes the
 * result to its target, and advances the transfer. The kernel runs in the default floating-point
 * mode. */
static inline void reduce_chunk(const struct collective *call, struct transfer *transfer,
                                const uint8_t *theirs, size_t count)
{
    const uint8_t *ours = transfer->source + transfer->done;
    const uint8_t *left = transfer->is_peer_first ? theirs : ours;
    const uint8_t *right = transfer->is_peer_first ? ours : theirs;
    const struct float_mode callers = float_mode_set_default();
    if (call->own != NULL)
        transfer->has_reduce_failed =
            transfer->has_reduce_failed ||
            !call_custom_reduction(call, transfer->target + transfer->done, left, right, count);
    else
        call->reduce(transfer->target + transfer->done, left, right, count);
    float_mode_restore(&callers);
    transfer->done += count * call->element_bytes;
}
