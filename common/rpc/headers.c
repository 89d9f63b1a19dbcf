#include "common/rpc/headers.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/base/limits.h"
#include "common/base/parse.h"
#include "common/base/text.h"

enum {
    TIMEOUT_DIGITS = 8,
    TIMEOUT_MOST = 99999999
};

static void add_field(struct header_block *block, const char *name, const char *value)
{
    assert(block->count < COUNT_OF(block->fields));
    block->fields[block->count++] = (nghttp2_nv){.name = (uint8_t *)name,
                                                 .value = (uint8_t *)value,
                                                 .namelen = strlen(name),
                                                 .valuelen = strlen(value)};
}

void header_add(struct header_block *block, const char *name, const char *format, ...)
{
    assert(block->used < sizeof block->values);
    char *value = block->values + block->used;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof block->values - block->used, format, arguments);
    va_end(arguments);
    block->used += strlen(value) + 1;
    add_field(block, name, value);
}

static bool is_plain_in_message(uint8_t byte)
{
    return byte >= ' ' && byte <= '~' && byte != '%';
}

void header_add_status(struct header_block *block, const muster_error *error)
{
    header_add(block, "grpc-status", "%d", error != NULL ? error->status : MUSTER_OK);
    if (error == NULL)
        return;
    char encoded[3 * sizeof error->message + 1];
    text_percent_encode(encoded, sizeof encoded, error->message, is_plain_in_message);
    /* HTTP/2 forbids a value that starts or ends with a space. */
    const int length = (int)strlen(encoded);
    const bool opens = encoded[0] == ' ';
    const bool closes = length > opens && encoded[length - 1] == ' ';
    header_add(block, "grpc-message", "%s%.*s%s", opens ? "%20" : "", length - opens - closes,
               encoded + opens, closes ? "%20" : "");
    header_add_blame(block, error);
}

void header_add_blame(struct header_block *block, const muster_error *error)
{
    if (error->reason != MUSTER_REASON_NONE)
        header_add(block, "muster-reason", "%d", error->reason);
    if (error->rank >= 0)
        header_add(block, "muster-rank", "%d", error->rank);
}

bool metadata_append(struct buffer *metadata, const char *name, const char *value)
{
    return buffer_reserve(metadata, strlen(name) + strlen(value) + 2) != NULL &&
           buffer_append(metadata, name, strlen(name) + 1) &&
           buffer_append(metadata, value, strlen(value) + 1);
}

/* Gives the pair at *offset, and moves past it. False at the end. */
static bool take_pair(const struct buffer *metadata, size_t *offset, const char *pair[2])
{
    if (*offset >= buffer_size(metadata))
        return false;
    for (int i = 0; i < 2; i++) {
        pair[i] = (const char *)metadata->memory + metadata->start + *offset;
        *offset += strlen(pair[i]) + 1;
    }
    return true;
}

bool metadata_has_room(const struct buffer *metadata, const char *name, const char *value)
{
    const char *pair[2];
    size_t count = 0;
    for (size_t offset = 0; take_pair(metadata, &offset, pair);)
        count++;
    return count < LIMIT_METADATA_FIELDS &&
           buffer_size(metadata) + strlen(name) + strlen(value) <= LIMIT_METADATA_BYTES;
}

const char *metadata_find(const struct buffer *metadata, const char *name)
{
    const char *pair[2];
    for (size_t offset = 0; take_pair(metadata, &offset, pair);) {
        if (strcmp(pair[0], name) == 0)
            return pair[1];
    }
    return NULL;
}

void header_add_metadata(struct header_block *block, const struct buffer *metadata)
{
    const char *pair[2];
    for (size_t offset = 0; take_pair(metadata, &offset, pair);)
        add_field(block, pair[0], pair[1]);
}

static int32_t number_or(const char *value, int32_t most, int32_t otherwise)
{
    int64_t number;
    return parse_integer(value, 0, most, &number, NULL) == MUSTER_OK ? (int32_t)number : otherwise;
}

bool header_read_outcome(const char *name, const char *value, muster_error *outcome)
{
    if (strcmp(name, "grpc-status") == 0) {
        outcome->status = number_or(value, MUSTER_UNAUTHENTICATED, MUSTER_UNKNOWN);
        return true;
    }
    if (strcmp(name, "grpc-message") == 0) {
        char decoded[2 * sizeof outcome->message];
        text_percent_decode(decoded, sizeof decoded, value, strlen(value));
        text_escape(outcome->message, sizeof outcome->message, decoded);
    } else if (strcmp(name, "muster-reason") == 0) {
        outcome->reason = number_or(value, INT32_MAX, MUSTER_REASON_NONE);
    } else if (strcmp(name, "muster-rank") == 0) {
        outcome->rank = number_or(value, INT32_MAX, -1);
    }
    return false;
}

void header_add_timeout(struct header_block *block, int64_t remaining_ms)
{
    if (remaining_ms <= TIMEOUT_MOST)
        header_add(block, "grpc-timeout", "%" PRId64 "m", MAX(remaining_ms, 1));
    else
        header_add(block, "grpc-timeout", "%" PRId64 "S",
                   MIN(remaining_ms / 1000 + 1, TIMEOUT_MOST));
}

bool header_read_timeout(const char *value, int64_t *out_ms)
{
    static const struct {
        char unit;
        int64_t times;
        int64_t over;
    } scales[] = {{'H', 3600000, 1}, {'M', 60000, 1}, {'S', 1000, 1},
                  {'m', 1, 1},       {'u', 1, 1000},  {'n', 1, 1000000}};

    const size_t digits = strspn(value, "0123456789");
    if (digits == 0 || digits > TIMEOUT_DIGITS || strlen(value) != digits + 1)
        return false;
    int64_t amount = 0;
    for (size_t i = 0; i < digits; i++)
        amount = amount * 10 + (value[i] - '0');
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        if (scales[i].unit == value[digits]) {
            *out_ms = MIN((amount * scales[i].times + scales[i].over - 1) / scales[i].over,
                          LIMIT_DURATION_MS);
            return true;
        }
    }
    return false;
}

enum content_type header_read_content_type(const char *value)
{
    static const struct {
        const char *name;
        enum content_type type;
    } types[] = {{"application/grpc", CONTENT_GRPC},
                 {"application/grpc+proto", CONTENT_GRPC},
                 {"application/json", CONTENT_JSON},
                 {"application/proto", CONTENT_PROTO}};

    const size_t length = strcspn(value, "; ");
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strlen(types[i].name) == length && strncasecmp(value, types[i].name, length) == 0)
            return types[i].type;
    }
    return CONTENT_UNKNOWN;
}

const struct connect_code *connect_code_of(muster_status status)
{
    static const struct connect_code codes[] = {{"ok", 200},
                                                {"canceled", 499},
                                                {"unknown", 500},
                                                {"invalid_argument", 400},
                                                {"deadline_exceeded", 504},
                                                {"not_found", 404},
                                                {"already_exists", 409},
                                                {"permission_denied", 403},
                                                {"resource_exhausted", 429},
                                                {"failed_precondition", 400},
                                                {"aborted", 409},
                                                {"out_of_range", 400},
                                                {"unimplemented", 501},
                                                {"internal", 500},
                                                {"unavailable", 503},
                                                {"data_loss", 500},
                                                {"unauthenticated", 401}};
    return &codes[status >= 0 && (size_t)status < COUNT_OF(codes) ? status : MUSTER_UNKNOWN];
}

muster_status status_of_http(int http_status)
{
    switch (http_status) {
    case 400:
        return MUSTER_INTERNAL;
    case 401:
        return MUSTER_UNAUTHENTICATED;
    case 403:
        return MUSTER_PERMISSION_DENIED;
    case 404:
        return MUSTER_UNIMPLEMENTED;
    case 429:
    case 502:
    case 503:
    case 504:
        return MUSTER_UNAVAILABLE;
    default:
        return MUSTER_UNKNOWN;
    }
}

muster_status status_of_reset(uint32_t http2_error)
{
    switch (http2_error) {
    case NGHTTP2_REFUSED_STREAM:
        return MUSTER_UNAVAILABLE;
    case NGHTTP2_CANCEL:
        return MUSTER_CANCELLED;
    case NGHTTP2_ENHANCE_YOUR_CALM:
        return MUSTER_RESOURCE_EXHAUSTED;
    case NGHTTP2_INADEQUATE_SECURITY:
        return MUSTER_PERMISSION_DENIED;
    default:
        return MUSTER_INTERNAL;
    }
}
