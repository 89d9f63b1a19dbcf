/* Copies, formats and escapes text into bounded buffers, always with a terminator. This is the part
 * of text.h that error messages are built with, so it cannot use error.h. */
#pragma once

#include "common/base/macros.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Copies the text. Returns false if it was cut short. */
bool text_copy(char *to, size_t capacity, const char *from);

/* Appends formatted text. Returns false if it was cut short. */
PRINTF_LIKE(3) bool text_append(char *to, size_t capacity, const char *format, ...);

#define TEXT_COPY(array, from) text_copy(array, sizeof(array), from)

bool text_is_utf8(const uint8_t *bytes, size_t size);

/* Copies for a terminal or a log: control characters and invalid UTF-8 become \xNN. Text that
 * does not fit ends in "...". Escaping twice changes nothing. */
void text_escape(char *to, size_t capacity, const char *from);

/* Returns the length of the character at `text`, or 0 if it could move a cursor or reorder a line.
 */
size_t text_printable_length(const char *text);

/* Like text_copy, for `size` bytes that need no terminator. */
bool text_copy_part(char *to, size_t capacity, const char *from, size_t size);

/* The sixteen digits, indexed by value. */
extern const char text_hex_digits[];
