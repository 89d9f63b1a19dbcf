#include "common/base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char hex_digits[] = "0123456789abcdef";

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool copy_part(char *to, size_t capacity, const char *from, size_t size)
{
    const size_t kept = MIN(size, capacity - 1);
    memmove(to, from, kept);
    to[kept] = '\0';
    return kept == size;
}

bool text_copy(char *to, size_t capacity, const char *from)
{
    return copy_part(to, capacity, from, strlen(from));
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

size_t text_bom_size(const void *bytes, size_t size)
{
    return size >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

bool text_trim(char *to, size_t capacity, const char *from)
{
    static const char spaces[] = " \t\r\n";
    from += text_bom_size(from, strlen(from));
    from += strspn(from, spaces);
    size_t size = strlen(from);
    while (size > 0 && strchr(spaces, from[size - 1]) != NULL)
        size--;
    return copy_part(to, capacity, from, size);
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

/* The length of the character at `text`, or 0 if it could move a cursor or reorder a line. */
static size_t printable_length(const char *text)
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
        const size_t length = printable_length(from);
        const uint8_t byte = (uint8_t)*from;
        const char escape[] = {'\\', 'x', hex_digits[byte >> 4], hex_digits[byte & 15]};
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

muster_status text_check_name(const char *what, const char *name, size_t limit_bytes,
                              muster_error *error)
{
    const size_t size = strlen(name);
    if (size > limit_bytes)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is %zu bytes long; the limit is %zu",
                         what, size, limit_bytes);
    for (const char *at = name; *at != '\0';) {
        const size_t length = printable_length(at);
        if (length == 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "%s is \"%s\": it must be UTF-8 without control characters", what,
                             name);
        at += length;
    }
    return MUSTER_OK;
}

/* Compares the numbers at *a and *b, of any length, and moves past them. */
static int compare_numbers(const char **a, const char **b)
{
    *a += strspn(*a, "0");
    *b += strspn(*b, "0");
    const size_t a_size = strspn(*a, "0123456789");
    const size_t b_size = strspn(*b, "0123456789");
    if (a_size != b_size)
        return a_size < b_size ? -1 : 1;
    const int order = memcmp(*a, *b, a_size);
    *a += a_size;
    *b += b_size;
    return order;
}

int text_compare_natural(const char *a, const char *b)
{
    const char *x = a;
    const char *y = b;
    while (*x != '\0' || *y != '\0') {
        const int order =
            is_digit(*x) && is_digit(*y) ? compare_numbers(&x, &y) : (uint8_t)*x++ - (uint8_t)*y++;
        if (order != 0)
            return order;
    }
    /* Equal but for leading zeros. The order must still be total. */
    return strcmp(a, b);
}

void text_hex(char *to, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        *to++ = hex_digits[bytes[i] >> 4];
        *to++ = hex_digits[bytes[i] & 15];
    }
    *to = '\0';
}

void text_percent_encode(char *to, size_t capacity, const char *from, bool (*is_plain)(uint8_t))
{
    size_t used = 0;
    for (; *from != '\0' && used + sizeof "%XX" <= capacity; from++) {
        if (is_plain((uint8_t)*from))
            to[used++] = *from;
        else
            used += (size_t)snprintf(to + used, capacity - used, "%%%02X", (uint8_t)*from);
    }
    to[used] = '\0';
}

static int hex_value(char c)
{
    const char lower = (char)(c | 0x20);
    if (is_digit(c))
        return c - '0';
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

bool text_percent_decode(char *to, size_t capacity, const char *from, size_t size)
{
    size_t used = 0;
    size_t at = 0;
    while (at < size && used + 1 < capacity) {
        const bool escape = from[at] == '%' && at + 2 < size;
        const int high = escape ? hex_value(from[at + 1]) : -1;
        const int low = escape ? hex_value(from[at + 2]) : -1;
        if (high >= 0 && low >= 0 && high + low > 0) {
            to[used++] = (char)(high * 16 + low);
            at += 3;
        } else {
            to[used++] = from[at++];
        }
    }
    to[used] = '\0';
    return at == size;
}

struct duration_text text_duration(int64_t duration_ms)
{
    /* Integers only: the host program's locale must not change a message. */
    struct duration_text out = {""};
    const int64_t tenths = duration_ms / (duration_ms < 7200000 ? 100 : 360000);
    if (duration_ms < 1000)
        text_append(out.text, sizeof out.text, "%" PRId64 " ms", duration_ms);
    else if (duration_ms >= 120000 && duration_ms < 7200000)
        text_append(out.text, sizeof out.text, "%" PRId64 " min", duration_ms / 60000);
    else
        text_append(out.text, sizeof out.text, "%" PRId64 ".%" PRId64 " %s", tenths / 10,
                    tenths % 10, duration_ms < 120000 ? "s" : "h");
    return out;
}
