#include "common/rpc/message.h"

#include "common/base/cursor.h"
#include "common/base/text.h"

#include <string.h>

static muster_status damaged(const ProtobufCMessageDescriptor *type, muster_error *error)
{
    return error_set(error, MUSTER_INTERNAL, "cannot parse the bytes as a %s message", type->name);
}

/* Moves past one value, and gives its bytes if it has a length. */
static struct cursor take_value(struct cursor *wire, unsigned wire_type)
{
    struct cursor value = {0};
    if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT) {
        cursor_varint(wire);
    } else if (wire_type == PROTOBUF_C_WIRE_TYPE_64BIT || wire_type == PROTOBUF_C_WIRE_TYPE_32BIT) {
        cursor_take(wire, wire_type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4);
    } else if (wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        value.left = cursor_varint(wire);
        value.at = cursor_take(wire, value.left);
    } else {
        wire->failed = true;
    }
    return value;
}

/* Checks the wire bytes first, because protobuf-c would cut a string at a NUL, pass on bad UTF-8,
 * and recurse without limit. */
static muster_status check(const ProtobufCMessageDescriptor *type, struct cursor wire, int depth,
                           muster_error *error)
{
    if (depth > LIMIT_MESSAGE_DEPTH)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the message is nested deeper than the limit of %d", LIMIT_MESSAGE_DEPTH);

    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && wire.left > 0) {
        const uint64_t tag = cursor_varint(&wire);
        const struct cursor value = take_value(&wire, tag & 7);
        if (wire.failed || tag > UINT32_MAX)
            return damaged(type, error);

        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
        if (field == NULL || value.at == NULL)
            continue;
        if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            status = check(field->descriptor, value, depth + 1, error);
        else if (field->type == PROTOBUF_C_TYPE_STRING &&
                 (!text_is_utf8(value.at, value.left) || memchr(value.at, 0, value.left) != NULL))
            status = error_set(error, MUSTER_INVALID_ARGUMENT,
                               "field \"%s\" must be UTF-8 without NUL", field->name);
    }
    return status;
}

struct tracked_arena {
    struct arena *arena;
    bool ran_out;
};

static void *allocate(void *context, size_t size)
{
    struct tracked_arena *tracked = context;
    void *memory = arena_allocate(tracked->arena, 1, size);
    tracked->ran_out |= memory == NULL;
    return memory;
}

static void leave_to_arena(void *context UNUSED, void *memory UNUSED)
{
}

muster_status message_decode(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                             size_t size, struct arena *arena, ProtobufCMessage **out,
                             muster_error *error)
{
    const muster_status status = check(type, (struct cursor){.at = bytes, .left = size}, 1, error);
    if (status != MUSTER_OK)
        return status;

    struct tracked_arena tracked = {.arena = arena};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &tracked};
    *out = protobuf_c_message_unpack(type, &allocator, size, bytes);
    if (*out == NULL && tracked.ran_out)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the %s message takes too much memory to decode", type->name);
    return *out != NULL ? MUSTER_OK : damaged(type, error);
}

bool message_encode(const ProtobufCMessage *message, struct buffer *to)
{
    uint8_t *room = buffer_reserve(to, protobuf_c_message_get_packed_size(message));
    if (room != NULL)
        buffer_commit(to, protobuf_c_message_pack(message, room));
    return room != NULL;
}

void *message_new(const ProtobufCMessageDescriptor *type, struct arena *arena)
{
    void *message = arena_allocate(arena, 1, type->sizeof_message);
    if (message != NULL)
        protobuf_c_message_init(type, message);
    return message;
}

size_t message_field_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return 8;
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return 4;
    }
}
