/* Building muster_error values. Every function accepts a NULL error, and makes the message safe
 * to print whatever went into it. The macros yield their status, for `return error_set(...)`. */
#pragma once

#include <muster/error.h>

#include "common/base/macros.h"

struct error_fields {
    muster_status status;
    int32_t reason;
    int32_t rank;
    int32_t os_errno; /* If not 0, this errno's description ends the message. */
};

PRINTF_LIKE(3)
void error_fill(muster_error *error, struct error_fields fields, const char *format, ...);
PRINTF_LIKE(2) void error_prepend(muster_error *error, const char *format, ...);
PRINTF_LIKE(2) void error_append(muster_error *error, const char *format, ...);

/* This is inline, unlike the variadic functions, so that static analysis sees which status a macro
 * yields. */
static inline muster_status error_yield(muster_status status)
{
    return status;
}

/* Fills the error with a status and a formatted message. */
#define error_set(error, status, ...)                                                              \
    (error_fill(error, (struct error_fields){status, 0, -1, 0}, __VA_ARGS__), error_yield(status))

/* Like error_set, with a MUSTER_REASON_ value and the rank behind the failure. */
#define error_blame(error, status, reason, rank, ...)                                              \
    (error_fill(error, (struct error_fields){status, reason, rank, 0}, __VA_ARGS__),               \
     error_yield(status))

/* Like error_set, and ends the message with the description of `os_errno`. */
#define error_system(error, status, os_errno, ...)                                                 \
    (error_fill(error, (struct error_fields){status, 0, -1, os_errno}, __VA_ARGS__),               \
     error_yield(status))

/* Puts "context: " before the message. */
#define error_wrap(error, status, ...) (error_prepend(error, __VA_ARGS__), error_yield(status))

#define error_no_memory(error) error_set(error, MUSTER_RESOURCE_EXHAUSTED, "out of memory")

static inline muster_status error_copy(muster_error *to, const muster_error *from)
{
    if (to != NULL)
        *to = *from;
    return from->status;
}

/* Returns a name such as "INVALID_ARGUMENT", or "UNKNOWN" for a number that is not a status. */
const char *error_status_name(muster_status status);
