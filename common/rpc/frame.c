#include "common/rpc/frame.h"

#include <arpa/inet.h>
#include <string.h>

#include "common/base/cursor.h"

bool frame_append(struct buffer *to, const ProtobufCMessage *message)
{
    const size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *room = size <= UINT32_MAX ? buffer_reserve(to, FRAME_PREFIX_BYTES + size) : NULL;
    if (room == NULL)
        return false;
    const uint32_t length = htonl((uint32_t)size);
    room[0] = 0;
    memcpy(room + 1, &length, sizeof length);
    protobuf_c_message_pack(message, room + FRAME_PREFIX_BYTES);
    buffer_commit(to, FRAME_PREFIX_BYTES + size);
    return true;
}

muster_status frame_measure(const struct buffer *from, size_t limit_bytes, size_t *size,
                            muster_error *error)
{
    struct cursor wire = {.at = buffer_data(from), .left = buffer_size(from)};
    const uint8_t flags = cursor_u8(&wire);
    const uint32_t length = cursor_u32_big_endian(&wire);
    *size = 0;
    if (wire.failed)
        return MUSTER_OK;
    if (flags != 0)
        return error_set(error, MUSTER_INTERNAL,
                         "a message starts with the flag 0x%02x: it is compressed, or lacks "
                         "gRPC's 5-byte prefix",
                         flags);
    if (length > limit_bytes)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "a message of %u bytes is larger than the limit of %zu", length,
                         limit_bytes);
    if (length <= wire.left)
        *size = FRAME_PREFIX_BYTES + (size_t)length;
    return MUSTER_OK;
}

muster_status frame_take(struct buffer *from, size_t size, const ProtobufCMessageDescriptor *type,
                         struct arena *arena, ProtobufCMessage **out, muster_error *error)
{
    const muster_status status = message_decode(type, buffer_data(from) + FRAME_PREFIX_BYTES,
                                                size - FRAME_PREFIX_BYTES, arena, out, error);
    buffer_consume(from, size);
    return status;
}
