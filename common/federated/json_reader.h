/* Reading one JSON object of a plan. Errors name the field, and only the first is kept. */
#pragma once

#include <jansson.h>

#include "common/base/error.h"

struct json_reader {
    json_t *object; /* NULL if the plan leaves it out. */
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

/* The caller releases *out, even after a failure. */
muster_status json_reader_load(const char *text, size_t size, json_t **out, muster_error *error);

/* The caller passes its status back to the parent. */
struct json_reader json_reader_enter(struct json_reader *parent, const char *field,
                                     const char *prefix);

void json_reader_refuse(struct json_reader *reader, const char *field, const char *expected);

/* The list ends in NULL. */
void json_reader_allow_only(struct json_reader *reader, const char *const *fields);

/* A fallback of 0, or for a number of NaN, makes the field a needed one. */
int64_t json_reader_read_count(struct json_reader *reader, const char *field, int64_t fallback,
                               int64_t most);
double json_reader_read_number(struct json_reader *reader, const char *field, double fallback,
                               const struct number_range *range);
int64_t json_reader_read_window(struct json_reader *reader, const char *field, int64_t fallback_ms);

/* Compactly, into room for `limit` bytes and a terminator. */
void json_reader_dump(struct json_reader *reader, const json_t *object, char *to, size_t limit);
