/* A struct's facts as a JSON object, in both directions, from one table. Zeroes are left out. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

enum field_type {
    FIELD_NUMBER, /* A bool, an enum or an integer of 32 or 64 bits. */
    FIELD_TEXT,
    FIELD_NUMBERS, /* An array of `least`-byte integers, whose count is another field. */
    FIELD_STRUCT,
};

/* Tables end in a row without a name. */
struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    size_t size;
    int64_t least;
    int64_t most;
    const struct field *fields;
};

#define FIELD_AT(type, member) offsetof(type, member), sizeof(((type *)NULL)->member)

/* NULL if memory ran out. */
json_t *fields_encode(const struct field *fields, const void *contents);

/* Fills zeroed facts. Refuses a value of the wrong type, or beyond its field's range. */
muster_status fields_decode(const struct field *fields, const json_t *object, void *contents,
                            muster_error *error);
