/* Parses values from text. The whole text must be valid. An error says what a good value looks
 * like, and the caller adds which setting it was for. Nothing here depends on the locale. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

muster_status parse_integer(const char *text, int64_t least, int64_t most, int64_t *out,
                            muster_error *error);

/* Parses a duration such as "500ms", "1.5s", "5m" or "2h". A bare number is seconds. */
muster_status parse_duration(const char *text, int64_t least_ms, int64_t *out_ms,
                             muster_error *error);

/* Parses a size such as "512", "64K", "16MiB" or "1G". The units are powers of 1024. */
muster_status parse_size(const char *text, int64_t *out_bytes, muster_error *error);

muster_status parse_boolean(const char *text, bool *out, muster_error *error);

/* The index of `text` among `choices`, which end in NULL. Case is ignored. */
muster_status parse_choice(const char *text, const char *const *choices, int *out,
                           muster_error *error);
