/* Public structs start with their own size and grow only at the end, so that a program and the
 * library may be of different releases. These functions copy such structs across that boundary. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"

/* Copies a caller's options struct, which may be of an older or newer release, into ours, which it
 * zeroes first. A field that we do not know must be zero. `from` may be NULL. */
muster_status options_copy(void *to, size_t size, const void *from, const char *type,
                           muster_error *error);

/* Refuses a result struct that is NULL, or whose size is too small to hold `last`, the last field
 * that the struct had in its first release. */
#define RESULT_CHECK(out, type, last, error)                                                       \
    ((out) != NULL && (out)->size >= offsetof(type, last) + sizeof((out)->last)                    \
         ? MUSTER_OK                                                                               \
         : error_set(error, MUSTER_INVALID_ARGUMENT,                                               \
                     "out must point to a " #type " whose size is set to sizeof(" #type ")"))

/* Fills as much of the caller's struct as both sides know, and leaves its `size` field
 * unchanged. */
void result_give(void *to, const void *from, size_t size);
