#include "common/base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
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
    return text_copy_part(to, capacity, from, size);
}

muster_status text_check_name(const char *what, const char *name, size_t limit_bytes,
                              muster_error *error)
{
    const size_t size = strlen(name);
    if (size > limit_bytes)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is %zu bytes long; the limit is %zu",
                         what, size, limit_bytes);
    for (const char *at = name; *at != '\0';) {
        const size_t length = text_printable_length(at);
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
    /* The strings are equal except for leading zeros. The order must still be total. */
    return strcmp(a, b);
}

void text_hex(char *to, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        *to++ = text_hex_digits[bytes[i] >> 4];
        *to++ = text_hex_digits[bytes[i] & 15];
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
