/* Protobuf's binary form, with the checks that protobuf-c does not make. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/limits.h"

/* Decoding can take fifty times a message's size; this is what one message may take. */
#define MESSAGE_ARENA_INIT ARENA_INIT(8 * LIMIT_REPLY_BYTES)

/* The message lives in the arena. Its strings are UTF-8 and hold no NUL. */
muster_status message_decode(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                             size_t size, struct arena *arena, ProtobufCMessage **out,
                             muster_error *error);

/* Appends. False if memory ran out. */
bool message_encode(const ProtobufCMessage *message, struct buffer *to);

/* An empty message, or NULL. */
void *message_new(const ProtobufCMessageDescriptor *type, struct arena *arena);

/* The size of one value of the field in a generated struct. */
size_t message_field_size(const ProtobufCFieldDescriptor *field);
