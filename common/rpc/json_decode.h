/* Reads JSON into a protobuf message. json.h describes the mapping. */
#pragma once

#include "common/rpc/message.h"

/* Decodes a message into the arena. Empty text is an empty message. Unknown and repeated keys are
 * refused, and errors give the field's path. */
muster_status json_decode(const ProtobufCMessageDescriptor *type, const uint8_t *text, size_t size,
                          struct arena *arena, ProtobufCMessage **out, muster_error *error);
