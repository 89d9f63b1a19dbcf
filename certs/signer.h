/* The authority in DIR/ca, opened for signing. DIR/ca/issued/NAME holds a copy of every certificate
 * that it gave that name, so that all can be revoked wherever they have gone. */
#pragma once

#include <openssl/x509.h>

#include "common/base/file.h"

struct signer {
    const char *directory;
    X509 *certificate;
    EVP_PKEY *key;
    bool is_temporary; /* Nothing is recorded, and nothing waits for the disk. */
    FILE *lock;        /* Two commands that ran together could each lose the other's revocation. */
};

/* Call signer_fini even if this fails. */
muster_status signer_open(const char *directory, struct signer *out, muster_error *error);
void signer_fini(struct signer *signer);

bool signer_has_signed(const struct signer *signer, X509 *certificate);

/* Before the certificate is handed out. */
muster_status signer_record(const struct signer *signer, const char *name, X509 *certificate,
                            muster_error *error);

/* Adds those that were recorded under the name. */
muster_status signer_recall(const struct signer *signer, const char *name, STACK_OF(X509) * to,
                            muster_error *error);

/* Those of every name. The caller frees *out even if this fails. */
muster_status signer_recall_all(const struct signer *signer, STACK_OF(X509) * *out,
                                muster_error *error);

/* The certificate in DIR/NAME, which must be this authority's. */
muster_status signer_read_current(const struct signer *signer, const char *name, X509 **out,
                                  muster_error *error);

/* Refuses a name that is unfit for a directory beside DIR/ca. */
muster_status signer_check_name(const char *name, muster_error *error);

/* The key of a signing request. What the certificate says is the issuer's choice alone. */
muster_status signer_read_request(const char *path, EVP_PKEY **out, muster_error *error);
