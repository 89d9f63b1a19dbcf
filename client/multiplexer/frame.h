/* The protocol on a multiplexer's links. It is little-endian.
 *
 * Each link belongs to the member that dialled it, and carries that member's streams. The sender
 * writes FRAME_OPEN for a new stream, and then its messages in FRAME_DATA. The receiver writes
 * FRAME_CREDIT back on the same link, where it never queues behind data. Either side ends a stream
 * with FRAME_CLOSE, and from then on ignores frames with its number. */
#pragma once

#include <assert.h>
#include <stdint.h>

#include "common/base/limits.h"

enum frame_type {
    FRAME_OPEN = 1,
    /* `length` bytes of a message follow, and `value` is the size of all of it. */
    FRAME_DATA = 2,
    /* `value` is how many receives have been started on the stream so far. */
    FRAME_CREDIT = 3,
    FRAME_CLOSE = 4,
};

struct frame {
    uint64_t stream;
    uint32_t type;
    uint32_t length;
    uint64_t value;
};

enum {
    /* The most data in one frame. The streams of a link take turns after each. */
    FRAME_DATA_BYTES = 512 * KIB
};

/* A GPU may watch flags in the buffer that is being filled, and needs each word of 8 bytes to
 * arrive whole. So TLS records must end between words. */
static_assert(sizeof(struct frame) == 24 && FRAME_DATA_BYTES % 8 == 0, "whole words");
