/* What our certificates say. */
#pragma once

#include "certs/authority.h"

struct signer {
    X509 *certificate;
    EVP_PKEY *key;
};

/* Each gives NULL on failure, with the reason in OpenSSL's queue. */
X509 *profile_authority(EVP_PKEY *key);
X509 *profile_leaf(const struct signer *signer, const struct issuance *issuance, EVP_PKEY *key);
X509_REQ *profile_request(const char *name, EVP_PKEY *key);
