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
    const char *job; /* NULL for any job. */
    const char *const *hosts;
    size_t host_count;
    const char *request_path; /* If set, certifies that request's key, and writes none. */
    int days;
};
