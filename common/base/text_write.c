#include "common/base/text_write.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char text_hex_digits[] = "0123456789abcdef";

bool text_copy_part(char *to, size_t capacity, const char *from, size_t size)
{
    const size_t kept = MIN(size, capacity - 1);
    memmove(to, from, kept);
    to[kept] = '\0';
    return kept == size;
}

bool text_copy(char *to, size_t capacity, const char *from)
{
    return text_copy_part(to, capacity, from, strlen(from));
}

bool text_append(char *to, size_t capacity, const char *format, ...)
{
    const size_t length = strlen(to);
    va_list arguments;
    va_start(arguments, format);
    const int wanted = vsnprintf(to + length, capacity - length, format, arguments);
    va_end(arguments);
    return wanted >= 0 && (size_t)wanted < capacity - length;
}

/* The length of the character at `bytes`, or 0 if it is not valid UTF-8. */
static size_t utf8_decode(const uint8_t *bytes, size_t size, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t first = bytes[0];
    *code = first;
    if (first < 0x80)
        return 1;

    const size_t length = first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : 2;
    if (first < 0xC0 || first >= 0xF8 || length > size)
        return 0;
    *code = first & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3FU);
    }
    const bool surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < smallest[length] || *code > 0x10FFFF || surrogate ? 0 : length;
}

bool text_is_utf8(const uint8_t *bytes, size_t size)
{
    while (size > 0) {
        uint32_t code;
        const size_t length = utf8_decode(bytes, size, &code);
        if (length == 0)
            return false;
        bytes += length;
        size -= length;
    }
    return true;
}

size_t text_printable_length(const char *text)
{
    uint32_t code;
    const size_t length = utf8_decode((const uint8_t *)text, strnlen(text, 4), &code);
    const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    const bool layout = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return control || layout ? 0 : length;
}

void text_escape(char *to, size_t capacity, const char *from)
{
    size_t used = 0;
    size_t ellipsis_at = 0;
    while (*from != '\0') {
        const size_t length = text_printable_length(from);
        const uint8_t byte = (uint8_t)*from;
        const char escape[] = {'\\', 'x', text_hex_digits[byte >> 4], text_hex_digits[byte & 15]};
        const size_t size = length > 0 ? length : sizeof escape;
        if (used + size >= capacity) {
            text_copy(to + ellipsis_at, capacity - ellipsis_at, "...");
            return;
        }
        memcpy(to + used, length > 0 ? from : escape, size);
        used += size;
        from += MAX(length, 1);
        if (used + sizeof "..." <= capacity)
            ellipsis_at = used;
    }
    to[used] = '\0';
}
