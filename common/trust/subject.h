/* Subjects, and patterns for them, as sets of attributes. Values are compared as RFC 5280 has it:
 * whatever their string type, case, Unicode form or runs of spaces. */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/base/limits.h"

struct attribute {
    ASN1_OBJECT *type;
    char *value; /* In canonical form. A pattern's value may contain PATTERN_ANY. */
};

/* A zeroed subject is empty. Call subject_fini even if filling it fails. */
struct subject {
    struct attribute attributes[LIMIT_SUBJECT_ATTRIBUTES];
    int count;
};

void subject_fini(struct subject *subject);

/* Returns false if memory ran out. A subject with too many attributes stays empty, and so matches
 * no pattern. */
bool subject_read(const X509_NAME *name, struct subject *out);

/* Whether the attributes of the pattern and of the subject can be paired one to one. */
bool subject_matches(const struct subject *pattern, const struct subject *subject);

/* Adds an attribute for the pattern parser, and takes ownership of `type`. `text` is UTF-8, except
 * for PATTERN_ANY. */
muster_status subject_add(struct subject *subject, ASN1_OBJECT *type, const char *text, size_t size,
                          muster_error *error);
muster_status subject_add_string(struct subject *subject, ASN1_OBJECT *type,
                                 const ASN1_STRING *value, muster_error *error);
