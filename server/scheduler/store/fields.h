/* Converting a struct to a JSON object and back, as a table of its fields directs. Fields that are
 * zero are left out. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

enum field_type {
    FIELD_NUMBER, /* A bool, an enum or an integer of 32 or 64 bits. */
    FIELD_TEXT,
    FIELD_NUMBERS, /* An array of integers of `least` bytes each. Trailing zeros are not stored. */
    FIELD_STRUCT,
};

/* One row of a table of fields. A table ends in a row whose name is NULL. */
struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    size_t size;
    /* `least` and `most` are the valid range of a FIELD_NUMBER. */
    int64_t least;
    int64_t most;
    const struct field *fields;
};

#define FIELD_AT(type, member) offsetof(type, member), sizeof(((type *)NULL)->member)

/* Returns a new JSON object for the struct, or NULL if memory ran out. */
json_t *fields_encode(const struct field *fields, const void *contents);

/* Fills in a zeroed struct. Refuses a value of the wrong type, or beyond its field's range. */
muster_status fields_decode(const struct field *fields, const json_t *object, void *contents,
                            muster_error *error);
