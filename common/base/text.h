/* Bounded strings. Functions that take a capacity always terminate their output. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/base/text_write.h"

/* Copies without a byte order mark or surrounding white space. False if it was cut short. */
bool text_trim(char *to, size_t capacity, const char *from);

/* The size of the UTF-8 byte order mark that starts `bytes`, or 0. */
size_t text_bom_size(const void *bytes, size_t size);

/* Refuses a name that is too long or that would need escaping. `what` names the field. */
muster_status text_check_name(const char *what, const char *name, size_t limit_bytes,
                              muster_error *error);

/* Like strcmp, but runs of digits compare as numbers: "n2" comes before "n10". */
int text_compare_natural(const char *a, const char *b);

/* Writes 2 * size digits and a terminator. */
void text_hex(char *to, const uint8_t *bytes, size_t size);

/* Writes %XX for each byte that `is_plain` rejects. */
void text_percent_encode(char *to, size_t capacity, const char *from, bool (*is_plain)(uint8_t));

/* Decodes %XX escapes, but leaves malformed ones and %00 as they are. Returns false if the text was
 * cut short. */
bool text_percent_decode(char *to, size_t capacity, const char *from, size_t size);

/* A duration for a message, such as "350 ms", "10.0 s", "15 min" or "2.5 h". */
struct duration_text {
    char text[32];
};
struct duration_text text_duration(int64_t duration_ms);
