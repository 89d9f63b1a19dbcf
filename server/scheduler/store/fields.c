#include "server/scheduler/store/fields.h"

#include <string.h>

#include "common/base/text.h"

static int64_t read_number(const char *at, size_t size)
{
    int64_t wide = 0;
    int32_t narrow = 0;
    if (size == 1)
        return (uint8_t)*at;
    memcpy(size == sizeof wide ? (void *)&wide : &narrow, at, size);
    return size == sizeof wide ? wide : narrow;
}

static void write_number(char *at, size_t size, int64_t value)
{
    const int32_t narrow = (int32_t)value;
    if (size == 1)
        *at = (char)value;
    else
        memcpy(at, size == sizeof value ? (const void *)&value : &narrow, size);
}

static bool is_zero(const struct field *field, const char *at)
{
    if (field->type == FIELD_STRUCT) {
        const struct field *inner = field->fields;
        while (inner->name != NULL && is_zero(inner, at + inner->offset))
            inner++;
        return inner->name == NULL;
    }
    return at[0] == '\0' && (field->type == FIELD_TEXT || memcmp(at, at + 1, field->size - 1) == 0);
}

/* Encodes an array up to its last element that is not zero. */
static json_t *encode_numbers(const struct field *field, const char *at)
{
    const size_t unit = (size_t)field->least;
    size_t size = field->size;
    while (read_number(at + size - unit, unit) == 0)
        size -= unit;
    json_t *array = json_array();
    for (size_t offset = 0; array != NULL && offset < size; offset += unit) {
        if (json_array_append_new(array, json_integer(read_number(at + offset, unit))) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

/* Every stored text has been checked or escaped already. Invalid UTF-8 is escaped here only so that
 * a bug in those checks cannot stop the scheduler. */
static json_t *encode_text(const char *text, size_t capacity)
{
    char escaped[1024];
    if (text_is_utf8((const uint8_t *)text, strlen(text)))
        return json_string_nocheck(text);
    text_escape(escaped, MIN(capacity, sizeof escaped), text);
    return json_string(escaped);
}

json_t *fields_encode(const struct field *fields, const void *contents)
{
    json_t *object = json_object();
    for (const struct field *field = fields; object != NULL && field->name != NULL; field++) {
        const char *at = (const char *)contents + field->offset;
        if (is_zero(field, at))
            continue;
        json_t *value = field->type == FIELD_NUMBER    ? json_integer(read_number(at, field->size))
                        : field->type == FIELD_TEXT    ? encode_text(at, field->size)
                        : field->type == FIELD_NUMBERS ? encode_numbers(field, at)
                                                       : fields_encode(field->fields, at);
        if (json_object_set_new_nocheck(object, field->name, value) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static bool decode_numbers(const struct field *field, const json_t *array, char *at)
{
    const size_t unit = (size_t)field->least;
    bool fits = json_is_array(array) && json_array_size(array) <= field->size / unit;
    for (size_t i = 0; fits && i < json_array_size(array); i++) {
        fits = json_is_integer(json_array_get(array, i));
        write_number(at + i * unit, unit, json_integer_value(json_array_get(array, i)));
    }
    return fits;
}

static bool decode_plain(const struct field *field, const json_t *value, char *at)
{
    if (field->type == FIELD_NUMBER) {
        const int64_t number = json_integer_value(value);
        write_number(at, field->size, number);
        return (value == NULL || json_is_integer(value)) && number >= field->least &&
               number <= field->most;
    }
    if (value == NULL)
        return true;
    return field->type == FIELD_TEXT
               ? json_is_string(value) && text_copy(at, field->size, json_string_value(value))
               : decode_numbers(field, value, at);
}

muster_status fields_decode(const struct field *fields, const json_t *object, void *contents,
                            muster_error *error)
{
    if (object != NULL && !json_is_object(object))
        return error_set(error, MUSTER_DATA_LOSS, "it is no object");
    for (const struct field *field = fields; field->name != NULL; field++) {
        const json_t *value = json_object_get(object, field->name);
        char *at = (char *)contents + field->offset;
        if (field->type != FIELD_STRUCT && !decode_plain(field, value, at))
            return error_set(error, MUSTER_DATA_LOSS, "%s has an impossible value", field->name);
        if (field->type == FIELD_STRUCT &&
            fields_decode(field->fields, value, at, error) != MUSTER_OK)
            return error_wrap(error, MUSTER_DATA_LOSS, "%s", field->name);
    }
    return MUSTER_OK;
}
