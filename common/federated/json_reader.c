#include "common/federated/json_reader.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/parse.h"
#include "common/base/text.h"

const struct number_range range_positive = {0x1p-1022, 1e100, "a number above 0"};

void json_reader_refuse(struct json_reader *reader, const char *field, const char *expected)
{
    const json_t *value = json_object_get(reader->object, field);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15));
    if (reader->status == MUSTER_OK)
        reader->status =
            error_set(reader->error, MUSTER_INVALID_ARGUMENT, "%s%s is %.60s: expected %s",
                      reader->prefix, field, text != NULL ? text : "missing", expected);
    free(text);
}

void json_reader_allow_only(struct json_reader *reader, const char *const *fields)
{
    const char *key;
    json_t *value;
    json_object_foreach (reader->object, key, value) {
        char known[280] = "";
        bool is_known = false;
        for (size_t i = 0; fields[i] != NULL; i++) {
            is_known |= strcmp(key, fields[i]) == 0;
            text_append(known, sizeof known, "%s%s", i > 0 ? ", " : "", fields[i]);
        }
        if (!is_known && reader->status == MUSTER_OK)
            reader->status = error_set(reader->error, MUSTER_INVALID_ARGUMENT,
                                       "there is no field \"%s%.60s\"; there are %s",
                                       reader->prefix, key, known);
    }
}

int64_t json_reader_read_count(struct json_reader *reader, const char *field, int64_t fallback,
                               int64_t most)
{
    const json_t *value = json_object_get(reader->object, field);
    const double number = json_number_value(value);
    if (value == NULL && fallback != 0)
        return fallback;
    if (number >= 1 && number <= (double)most && number == floor(number))
        return (int64_t)number;
    char expected[64] = "";
    text_append(expected, sizeof expected, "a whole number from 1 to %lld", (long long)most);
    json_reader_refuse(reader, field, expected);
    return 1;
}

double json_reader_read_number(struct json_reader *reader, const char *field, double fallback,
                               const struct number_range *range)
{
    const json_t *value = json_object_get(reader->object, field);
    const double number = json_number_value(value);
    if (json_is_number(value) && number >= range->least && number <= range->most)
        return number;
    if (value != NULL || isnan(fallback))
        json_reader_refuse(reader, field, range->words);
    return fallback;
}

int64_t json_reader_read_window(struct json_reader *reader, const char *field, int64_t fallback_ms)
{
    const json_t *value = json_object_get(reader->object, field);
    const double number_ms = json_number_value(value) * 1000;
    int64_t window_ms;
    if (number_ms >= 1 && number_ms <= LIMIT_DURATION_MS)
        return llround(number_ms);
    if (json_is_string(value) &&
        parse_duration(json_string_value(value), 1, &window_ms, NULL) == MUSTER_OK)
        return window_ms;
    if (value != NULL)
        json_reader_refuse(reader, field, "a time from 1ms to a year, such as \"30s\" or \"5m\"");
    return fallback_ms;
}

struct json_reader json_reader_enter(struct json_reader *parent, const char *field,
                                     const char *prefix)
{
    json_t *object = json_object_get(parent->object, field);
    if (object != NULL && !json_is_object(object))
        json_reader_refuse(parent, field, "an object");
    return (struct json_reader){
        .object = object, .prefix = prefix, .status = parent->status, .error = parent->error};
}

/* Chooses a precision at which 0.1 stays 0.1, unless some number needs all 17 digits. */
static size_t choose_format(const json_t *object)
{
    const size_t brief = JSON_COMPACT | JSON_REAL_PRECISION(15);
    char *text = json_dumps(object, brief);
    json_t *read_back = text != NULL ? json_loads(text, 0, NULL) : NULL;
    const bool is_exact = json_equal(object, read_back);
    json_decref(read_back);
    free(text);
    return is_exact ? brief : JSON_COMPACT;
}

void json_reader_dump(struct json_reader *reader, const json_t *object, char *to, size_t limit)
{
    const size_t size = json_dumpb(object, to, limit, choose_format(object));
    to[MIN(size, limit)] = '\0';
    if ((size == 0 || size > limit) && reader->status == MUSTER_OK)
        reader->status = error_set(reader->error, MUSTER_INVALID_ARGUMENT,
                                   "it is larger than the limit of %zu bytes", limit);
}

muster_status json_reader_load(const char *text, size_t size, json_t **out, muster_error *error)
{
    const size_t mark = text_bom_size(text, size);
    json_error_t flaw;
    *out = json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &flaw);
    if (*out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "line %d, column %d: %s%s", flaw.line,
                         flaw.column, flaw.text,
                         memchr(text, '\0', size) != NULL ? "; save it as UTF-8" : "");
    return json_is_object(*out)
               ? MUSTER_OK
               : error_set(error, MUSTER_INVALID_ARGUMENT, "expected a JSON object");
}
