/* The certificate authority behind `muster certs`. It lives in DIR/ca, and writes each identity to
 * DIR/NAME as a Kubernetes Secret has it: tls.crt, tls.key and ca.crt. Keys get mode 0600, and
 * nothing is ever overwritten. */
#pragma once

#include "common/base/error.h"
#include "common/net/identity.h"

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

/* The authority, and one identity each named scheduler, server, admin and node. The first two are
 * valid for `hosts`, and like every daemon's certificate for localhost too. */
muster_status authority_init(const char *directory, const char *const *hosts, size_t host_count,
                             int days, muster_error *error);

muster_status authority_issue(const char *directory, const struct issuance *issuance,
                              muster_error *error);

/* Writes DIR/NAME/tls.key and tls.csr. Needs no authority. */
muster_status authority_request(const char *directory, const char *name, muster_error *error);
