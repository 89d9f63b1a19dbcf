/* The authority in DIR/ca, opened for signing. DIR/ca/issued/NAME holds a copy of every certificate
 * that was issued to that name, so that each can be revoked without getting it back from its
 * holder. */
#pragma once

#include <openssl/x509.h>

#include "common/base/file.h"

struct signer {
    const char *directory;
    X509 *certificate;
    EVP_PKEY *key;
    bool is_temporary; /* Nothing is recorded, and nothing waits for the disk. */
    /* Held until signer_fini, since two commands running together could each lose the other's
     * revocation. */
    FILE *lock;
};

/* Locks and reads the authority. Call signer_fini even if this fails. */
muster_status signer_open(const char *directory, struct signer *out, muster_error *error);
void signer_fini(struct signer *signer);

bool signer_has_signed(const struct signer *signer, X509 *certificate);

/* Keeps a copy of the certificate under the name. Call it before the certificate is handed out. */
muster_status signer_record(const struct signer *signer, const char *name, X509 *certificate,
                            muster_error *error);

/* Adds the certificates that were recorded under the name to `to`. */
muster_status signer_recall(const struct signer *signer, const char *name, STACK_OF(X509) * to,
                            muster_error *error);

/* Reads the recorded certificates of every name. The caller frees *out even if this fails. */
muster_status signer_recall_all(const struct signer *signer, STACK_OF(X509) * *out,
                                muster_error *error);

/* Reads the certificate in DIR/NAME, which this authority must have signed. */
muster_status signer_read_current(const struct signer *signer, const char *name, X509 **out,
                                  muster_error *error);

/* Refuses a name that is unfit for a directory beside DIR/ca. */
muster_status signer_check_name(const char *name, muster_error *error);

/* Reads only the key of a signing request, since the issuer alone decides what a certificate
 * says. */
muster_status signer_read_request(const char *path, EVP_PKEY **out, muster_error *error);
