/* Reading one JSON object of a plan. Errors name the field, and only the first is kept. */
#pragma once

#include <jansson.h>

#include "common/base/error.h"

struct section {
    json_t *object; /* NULL if the plan leaves it out. */
    const char *prefix;
    muster_status status;
    muster_error *error;
};

struct range {
    double least;
    double most;
    const char *words;
};

extern const struct range range_positive;

/* The caller releases *out, even after a failure. */
muster_status section_load(const char *text, size_t size, json_t **out, muster_error *error);

/* The caller passes its status back to the parent. */
struct section section_enter(struct section *parent, const char *field, const char *prefix);

void section_refuse(struct section *section, const char *field, const char *expected);

/* The list ends in NULL. */
void section_allow_only(struct section *section, const char *const *fields);

/* A fallback of 0, or for a number of NaN, makes the field a needed one. */
int64_t section_read_count(struct section *section, const char *field, int64_t fallback,
                           int64_t most);
double section_read_number(struct section *section, const char *field, double fallback,
                           const struct range *range);
int64_t section_read_window(struct section *section, const char *field, int64_t fallback_ms);

/* Compactly, into room for `limit` bytes and a terminator. */
void section_dump(struct section *section, const json_t *object, char *to, size_t limit);
