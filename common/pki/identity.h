/* Who a certificate says its holder is: the URI name muster://KIND/NAME[?job=JOB]. */
#pragma once

#include "common/base/limits.h"
#include "common/pki/certificate.h"

enum identity_kind {
    IDENTITY_SCHEDULER,
    IDENTITY_SERVER,
    IDENTITY_ADMIN,
    IDENTITY_NODE,
    IDENTITY_CLIENT,
    IDENTITY_STRANGER,  /* A trusted authority signed it, but nothing gives it a right. */
    IDENTITY_UNCHECKED, /* There is no TLS, so everyone may do everything. */
};

/* The names of the kinds that a certificate can state, indexed by kind and ending in NULL. */
extern const char *const identity_kind_names[];

struct identity {
    enum identity_kind kind;
    char name[LIMIT_NAME_BYTES + 1]; /* For a stranger, a description. */
    char job[LIMIT_NAME_BYTES + 1];  /* Empty unless confined to one job. */
    /* The id of the certificate that showed this identity. It is not part of the identity. */
    char certificate[CERTIFICATE_ID_DIGITS + 1];
};

struct identity_text {
    char text[6 * LIMIT_NAME_BYTES + 32];
};

/* Reads the identity. A certificate with a malformed muster:// name, or with several, gives a
 * stranger. */
struct identity identity_of_certificate(X509 *certificate);

/* Whether the certificate has any muster:// name, even a malformed one. */
bool identity_is_stated(X509 *certificate);

/* Returns the identity's URI, or a few words for an identity that has none. */
struct identity_text identity_format(const struct identity *identity);

bool identity_equals(const struct identity *a, const struct identity *b);
