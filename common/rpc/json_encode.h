/* Writes a protobuf message as JSON. json.h describes the mapping. */
#pragma once

#include "common/rpc/message.h"

/* The field's name in lowerCamelCase. */
struct json_name {
    char text[96];
};

/* Appends the message as one line without a newline, including fields that have their default
 * value. Returns false if memory ran out. */
bool json_encode(const ProtobufCMessage *message, struct buffer *to);

/* Appends {"code":...,"message":...}, as the Connect protocol has it; with `is_nested`, inside
 * {"error":...}. */
bool json_encode_error(const muster_error *error, bool is_nested, struct buffer *to);

struct json_name json_name_of(const ProtobufCFieldDescriptor *field);
