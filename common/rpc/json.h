/* Proto3's JSON form of any message, driven by its descriptor. Schemas must not use maps,
 * json_name or the well-known types, which protobuf-c's descriptors do not show. */
#pragma once

#include "common/rpc/json_decode.h"
#include "common/rpc/json_encode.h"
