/* Protobuf's binary form, with the checks that protobuf-c does not make. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/limits.h"

/* An arena for decoding one message. It has a budget, since decoding can take fifty times a
 * message's size. */
#define MESSAGE_ARENA_INIT ARENA_INIT(8 * LIMIT_REPLY_BYTES)

/* Decodes a message into the arena. Its strings are checked to be UTF-8 without a NUL. */
muster_status message_decode(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                             size_t size, struct arena *arena, ProtobufCMessage **out,
                             muster_error *error);

/* Appends the encoded message. Returns false if memory ran out. */
bool message_encode(const ProtobufCMessage *message, struct buffer *to);

/* Allocates an empty message in the arena. Returns NULL if memory ran out. */
void *message_new(const ProtobufCMessageDescriptor *type, struct arena *arena);

/* The size of one value of the field in a generated struct. */
size_t message_field_size(const ProtobufCFieldDescriptor *field);
