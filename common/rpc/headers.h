/* How gRPC and Connect spell content types, deadlines and outcomes in HTTP headers. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/limits.h"

/* A block of headers to send. It copies values, but names must be literals. */
struct header_block {
    nghttp2_nv fields[8 + 2 * LIMIT_METADATA_FIELDS];
    size_t count;
    char values[2560];
    size_t used;
};

PRINTF_LIKE(3)
void header_add(struct header_block *block, const char *name, const char *format, ...);

/* Adds grpc-status and grpc-message. A NULL error is success. */
void header_add_status(struct header_block *block, const muster_error *error);

/* Adds muster-reason and muster-rank, since gRPC has no place for an error's reason and rank. */
void header_add_blame(struct header_block *block, const muster_error *error);

/* Appends a pair to a metadata buffer, which holds alternating names and values, each with its
 * terminator. Returns false if memory ran out. */
bool metadata_append(struct buffer *metadata, const char *name, const char *value);

/* Whether one more pair stays within the limits on metadata that we send. */
bool metadata_has_room(const struct buffer *metadata, const char *name, const char *value);

/* Returns the value with that name, or NULL. */
const char *metadata_find(const struct buffer *metadata, const char *name);

/* Adds metadata, which the block borrows. Every pair must have passed metadata_has_room. */
void header_add_metadata(struct header_block *block, const struct buffer *metadata);

/* Reads grpc-status, grpc-message, muster-reason or muster-rank into `outcome`, and ignores other
 * headers. Returns true for grpc-status. */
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

/* The status that a client gives to a reply without grpc-status. */
muster_status status_of_http(int http_status);

/* The status that a client gives to a stream that was reset. */
muster_status status_of_reset(uint32_t http2_error);
