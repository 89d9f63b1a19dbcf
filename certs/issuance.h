/* What the authority is asked to put in a certificate. */
#pragma once

#include "common/pki/identity.h"

enum {
    AUTHORITY_DAYS = 3650,
    LEAF_DAYS = 365
};

struct issuance {
    const char *name;
    enum identity_kind kind;
    const char *job; /* The job to confine the certificate to, or NULL for any job. */
    const char *const *hosts;
    size_t host_count;
    /* If set, the key of this signing request is certified, and no key is written. */
    const char *request_path;
    int days;
};
