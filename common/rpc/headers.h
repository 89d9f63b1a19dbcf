/* How gRPC and Connect spell content types, deadlines and outcomes in HTTP headers. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/limits.h"

/* A block to send. It copies its values, but names must be literals. */
struct header_block {
    nghttp2_nv fields[8 + 2 * LIMIT_METADATA_FIELDS];
    size_t count;
    char values[2560];
    size_t used;
};

PRINTF_LIKE(3)
void header_add(struct header_block *block, const char *name, const char *format, ...);

/* grpc-status and grpc-message. A NULL error is success. */
void header_add_status(struct header_block *block, const muster_error *error);

/* The reason and rank, which gRPC has no place for: muster-reason and muster-rank. */
void header_add_blame(struct header_block *block, const muster_error *error);

/* Metadata is a buffer of names and values in turn, each with its terminator. Only what
 * metadata_has_room allowed may be added to a block, which borrows it. */
bool metadata_append(struct buffer *metadata, const char *name, const char *value);
bool metadata_has_room(const struct buffer *metadata, const char *name, const char *value);
const char *metadata_find(const struct buffer *metadata, const char *name);
void header_add_metadata(struct header_block *block, const struct buffer *metadata);

/* Reads any of those four into `outcome`. True if it was grpc-status. */
bool header_read_outcome(const char *name, const char *value, muster_error *outcome);

void header_add_timeout(struct header_block *block, int64_t remaining_ms);

/* Reads a grpc-timeout, rounding up, and saturating at LIMIT_DURATION_MS. */
bool header_read_timeout(const char *value, int64_t *out_ms);

enum content_type {
    CONTENT_UNKNOWN,
    CONTENT_GRPC,
    CONTENT_JSON,
    CONTENT_PROTO
};
enum content_type header_read_content_type(const char *value);

struct connect_code {
    const char *name;
    int http_status;
};
const struct connect_code *connect_code_of(muster_status status);

/* What a client makes of a reply without grpc-status, and of a reset stream. */
muster_status status_of_http(int http_status);
muster_status status_of_reset(uint32_t http2_error);
