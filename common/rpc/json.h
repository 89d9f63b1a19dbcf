/* Proto3's JSON form of any message, driven by its descriptor. Schemas must not use maps,
 * json_name or the well-known types, which protobuf-c's descriptors do not show. */
#pragma once

#include "common/rpc/message.h"

/* Decodes a message into the arena. Empty text is an empty message. Unknown and repeated keys are
 * refused, and errors give the field's path. */
muster_status json_decode(const ProtobufCMessageDescriptor *type, const uint8_t *text, size_t size,
                          struct arena *arena, ProtobufCMessage **out, muster_error *error);

/* Appends the message as one line without a newline, including fields that have their default
 * value. Returns false if memory ran out. */
bool json_encode(const ProtobufCMessage *message, struct buffer *to);

/* Appends {"code":...,"message":...}, as the Connect protocol has it; with `is_nested`, inside
 * {"error":...}. */
bool json_encode_error(const muster_error *error, bool is_nested, struct buffer *to);

/* The field's name in lowerCamelCase. */
struct json_name {
    char text[96];
};
struct json_name json_name_of(const ProtobufCFieldDescriptor *field);
