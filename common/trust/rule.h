/* A policy's rules, which policy.c reads and policy_identify.c applies. */
#pragma once

#include "common/pki/identity.h"
#include "common/trust/subject.h"

enum rule_field {
    FIELD_DNS,
    FIELD_URI,
    FIELD_SUBJECT,
    FIELD_KIND,
    FIELD_JOB,
    FIELD_COMMENT,
};

extern const char *const rule_field_names[];

struct rule {
    enum rule_field matched;
    /* In canonical form. NULL for a subject rule, unless its pattern is just `*`. */
    char *pattern;
    struct subject subject; /* The pattern of a subject rule, if `pattern` is NULL. */
    enum identity_kind kind;
    char job[LIMIT_NAME_BYTES + 1];
};

struct policy {
    size_t count;
    struct rule rules[];
};
