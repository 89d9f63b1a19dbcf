/* Builds the certificates, signing requests and revocation lists of our authority. */
#pragma once

#include "certs/issuance.h"
#include "certs/signer.h"

/* Every function here returns NULL on failure, with the reason in OpenSSL's error queue. */
X509 *profile_authority(EVP_PKEY *key);
X509 *profile_leaf(const struct signer *signer, const struct issuance *issuance, EVP_PKEY *key);
X509_REQ *profile_request(const char *name, EVP_PKEY *key);

/* Builds a certificate with the same names and usage as `earlier`. */
X509 *profile_successor(const struct signer *signer, X509 *earlier, EVP_PKEY *key, int days);

/* Builds a list of the entries of `earlier`, which may be NULL, and of `revoked`. */
X509_CRL *profile_revocation_list(const struct signer *signer, X509_CRL *earlier,
                                  STACK_OF(X509) * revoked);
