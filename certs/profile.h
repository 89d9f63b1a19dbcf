/* What our certificates say. */
#pragma once

#include "certs/issuance.h"
#include "certs/signer.h"

/* Each gives NULL on failure, with the reason in OpenSSL's queue. */
X509 *profile_authority(EVP_PKEY *key);
X509 *profile_leaf(const struct signer *signer, const struct issuance *issuance, EVP_PKEY *key);
X509_REQ *profile_request(const char *name, EVP_PKEY *key);

/* With the same names and usage. */
X509 *profile_successor(const struct signer *signer, X509 *earlier, EVP_PKEY *key, int days);

/* Those on the earlier list, which may be NULL, and these. */
X509_CRL *profile_revocation_list(const struct signer *signer, X509_CRL *earlier,
                                  STACK_OF(X509) * revoked);
