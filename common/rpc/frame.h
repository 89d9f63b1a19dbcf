/* gRPC's framing of a message: a compression flag, a big-endian length, and the bytes. */
#pragma once

#include "common/rpc/message.h"

enum {
    FRAME_PREFIX_BYTES = 5
};

/* Appends the message as one frame. Returns false, and appends nothing, if memory ran out. */
bool frame_append(struct buffer *to, const ProtobufCMessage *message);

/* Sets *size to the whole size of the first frame in `from`, or to 0 if part of it has not arrived.
 * A frame that is compressed, or longer than the limit, is refused from its prefix alone. */
muster_status frame_measure(const struct buffer *from, size_t limit_bytes, size_t *size,
                            muster_error *error);

/* Decodes and consumes a frame that frame_measure found whole. */
muster_status frame_take(struct buffer *from, size_t size, const ProtobufCMessageDescriptor *type,
                         struct arena *arena, ProtobufCMessage **out, muster_error *error);
