/* The authority's revocation list, DIR/ca/ca.crl, and its copies in the identities' directories. */
#pragma once

#include "certs/signer.h"

/* Reads the list. Sets *out to NULL if nothing was ever revoked. */
muster_status revocation_read(const struct signer *signer, X509_CRL **out, muster_error *error);

/* Puts the list, if there is one, in DIR/NAME/ca.crl. Other authorities' lists there stay. */
muster_status revocation_pass_on(const struct signer *signer, const char *name,
                                 muster_error *error);

/* Refuses a key that any revoked certificate has, under any name, since whoever stole the key would
 * be let in again. The key of `current`, which may be NULL, is refused only if `current` itself is
 * revoked. */
muster_status revocation_check_key(const struct signer *signer, const EVP_PKEY *key, X509 *current,
                                   muster_error *error);

/* Revokes every certificate that was issued to the name, except the one in DIR/NAME if
 * `keeps_current`. Sets *count to how many were not revoked already. */
muster_status authority_revoke(const char *directory, const char *name, bool keeps_current,
                               int *count, muster_error *error);
