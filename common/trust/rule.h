/* A policy's rules, between the file that reads them and the one that applies them. */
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
    char *pattern;          /* Canonical; NULL for a subject, unless that is just `*`. */
    struct subject subject; /* Otherwise. */
    enum identity_kind kind;
    char job[LIMIT_NAME_BYTES + 1];
};

struct policy {
    size_t count;
    struct rule rules[];
};
