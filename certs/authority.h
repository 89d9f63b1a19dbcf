/* The certificate authority behind `muster certs`. It lives in DIR/ca, and writes each identity to
 * DIR/NAME as a Kubernetes Secret has it: tls.crt, tls.key and ca.crt. Keys get mode 0600.
 * Only renewing and revoking replace files, and never the authority's certificate or key. */
#pragma once

#include "certs/issuance.h"
#include "certs/renewal.h"
#include "certs/revocation.h"
#include "common/base/error.h"
#include "common/pki/identity.h"

/* Creates the authority, and four identities named scheduler, server, admin and node. The first two
 * are valid for `hosts` and, like every daemon's certificate, for localhost. */
muster_status authority_create(const char *directory, const char *const *hosts, size_t host_count,
                               int days, muster_error *error);

/* Like authority_create, but for a private scheduler, and in a directory that exists. Unlike the
 * other functions, it does not sync to the disk, and it keeps no record from which to revoke. */
muster_status authority_init(const char *directory, const char *const *hosts, size_t host_count,
                             int days, muster_error *error);

/* Issues a certificate for a new identity, and writes its files to DIR/NAME. It fails if any of
 * them exists. */
muster_status authority_issue(const char *directory, const struct issuance *issuance,
                              muster_error *error);

/* Writes DIR/NAME/tls.key and tls.csr. Needs no authority. */
muster_status authority_request(const char *directory, const char *name, muster_error *error);
