#include "common/base/parse.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "common/base/limits.h"
#include "common/base/text.h"

struct unit {
    const char *name;
    int64_t scale;
};

/* Adds the digits at *text to *value and moves past them. False on none, or on overflow. */
static bool take_digits(const char **text, int64_t *value)
{
    const char *start = *text;
    for (; **text >= '0' && **text <= '9'; (*text)++) {
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, **text - '0', value))
            return false;
    }
    return *text != start;
}

muster_status parse_integer(const char *text, int64_t least, int64_t most, int64_t *out,
                            muster_error *error)
{
    const bool negative = *text == '-';
    text += negative;
    int64_t value = 0;
    const bool whole = take_digits(&text, &value) && *text == '\0';
    value = negative ? -value : value;
    if (!whole || value < least || value > most)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected a whole number from %" PRId64 " to %" PRId64, least, most);
    *out = value;
    return MUSTER_OK;
}

/* Parses a decimal number and its unit. The scaled value must be a whole number. */
static bool parse_quantity(const char *text, const struct unit *units, int64_t *out)
{
    int64_t digits = 0;
    int64_t divisor = 1;
    if (!take_digits(&text, &digits))
        return false;
    if (*text == '.') {
        const char *fraction = ++text;
        if (!take_digits(&text, &digits) || text - fraction > 9)
            return false;
        for (; fraction < text; fraction++)
            divisor *= 10;
    }
    text += *text == ' ';
    while (units->name != NULL && strcasecmp(text, units->name) != 0)
        units++;
    if (units->name == NULL || __builtin_mul_overflow(digits, units->scale, &digits) ||
        digits % divisor != 0)
        return false;
    *out = digits / divisor;
    return true;
}

muster_status parse_duration(const char *text, int64_t least_ms, int64_t *out_ms,
                             muster_error *error)
{
    static const struct unit units[] = {{"ms", 1},      {"s", 1000},    {"", 1000}, {"m", 60000},
                                        {"min", 60000}, {"h", 3600000}, {NULL, 0}};
    int64_t value_ms;
    if (!parse_quantity(text, units, &value_ms))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected a duration in whole milliseconds, such as 500ms, 10s or 5m");
    if (value_ms < least_ms || value_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected a duration from %" PRId64 "ms to a year", least_ms);
    *out_ms = value_ms;
    return MUSTER_OK;
}

muster_status parse_size(const char *text, int64_t *out_bytes, muster_error *error)
{
    static const struct unit units[] = {{"", 1},          {"B", 1},           {"K", KIB},
                                        {"KiB", KIB},     {"M", MIB},         {"MiB", MIB},
                                        {"G", KIB * MIB}, {"GiB", KIB * MIB}, {NULL, 0}};
    if (!parse_quantity(text, units, out_bytes))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected a size in bytes, such as 512, 64K, 16M or 1G");
    return MUSTER_OK;
}

muster_status parse_boolean(const char *text, bool *out, muster_error *error)
{
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on", NULL};
    int index;
    if (parse_choice(text, words, &index, NULL) != MUSTER_OK)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "expected 1, 0, true or false");
    *out = index % 2 == 1;
    return MUSTER_OK;
}

muster_status parse_choice(const char *text, const char *const *choices, int *out,
                           muster_error *error)
{
    char expected[256] = "";
    for (int i = 0; choices[i] != NULL; i++) {
        if (strcasecmp(text, choices[i]) == 0) {
            *out = i;
            return MUSTER_OK;
        }
        const char *separator = choices[i + 1] == NULL ? " or " : ", ";
        text_append(expected, sizeof expected, "%s%s", i == 0 ? "" : separator, choices[i]);
    }
    return error_set(error, MUSTER_INVALID_ARGUMENT, "expected %s", expected);
}
