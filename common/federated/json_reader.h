/* Reading the fields of one JSON object of a plan. Errors name the field, and only the first error
 * is kept. */
#pragma once

#include <jansson.h>

#include "common/base/error.h"

struct json_reader {
    json_t *object; /* NULL if the plan leaves the object out. */
    const char *prefix;
    muster_status status;
    muster_error *error;
};

struct number_range {
    double least;
    double most;
    const char *words;
};

extern const struct number_range range_positive;

/* Parses a JSON object. The caller releases *out, even after a failure. */
muster_status json_reader_load(const char *text, size_t size, json_t **out, muster_error *error);

/* Returns a reader for a nested object. The caller must copy its status back to the parent. */
struct json_reader json_reader_enter(struct json_reader *parent, const char *field,
                                     const char *prefix);

/* Records the error "FIELD is VALUE: expected ...", unless the reader has an error already. */
void json_reader_refuse(struct json_reader *reader, const char *field, const char *expected);

/* Refuses any field that is not in the list, which ends in NULL. */
void json_reader_allow_only(struct json_reader *reader, const char *const *fields);

/* Reads a positive integer. A fallback of 0 makes the field required. */
int64_t json_reader_read_count(struct json_reader *reader, const char *field, int64_t fallback,
                               int64_t most);

/* Reads a number in that range. A fallback of NaN makes the field required. */
double json_reader_read_number(struct json_reader *reader, const char *field, double fallback,
                               const struct number_range *range);

/* Reads a duration, given in seconds or as a text such as "5m". */
int64_t json_reader_read_window(struct json_reader *reader, const char *field, int64_t fallback_ms);

/* Writes the object compactly. `to` has room for `limit` bytes and a terminator. */
void json_reader_dump(struct json_reader *reader, const json_t *object, char *to, size_t limit);
