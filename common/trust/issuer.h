/* Which authorities may vouch for a peer.
 *
 * Tools such as cert-manager write the root into ca.crt, even when an intermediate was made for
 * Muster alone. If that root were trusted as a whole, every other intermediate below it could issue
 * an admin's certificate. So an authority that lies above our own certificate's issuer vouches only
 * for that issuer, unless ca.crt has it as a TRUSTED CERTIFICATE. Any other authority in ca.crt
 * vouches for everything below it.
 *
 * Our issuer is known by its name and the names above it, not by its key: an intermediate that its
 * parent has renewed with a new key is the same one, and both keys' certificates are then in
 * use. */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/base/limits.h"

struct issuer {
    STACK_OF(X509) * authorities; /* Borrowed from the caller of issuer_init. */
    /* Our issuer's certificate, or NULL if neither tls.crt nor ca.crt has it. */
    X509 *certificate;
    /* The issuer's name, then those of the authorities above it. */
    X509_NAME *names[LIMIT_ISSUERS];
    int name_count;
    /* Whether to accept a certificate that an authority above our issuer has signed directly.
     * Clients do, since the root commonly signs a daemon's certificate while each team has an
     * intermediate. */
    bool admits_ancestors;
};

/* `others` is the rest of tls.crt. Call issuer_fini even if this fails. */
muster_status issuer_init(struct issuer *issuer, const X509 *leaf, STACK_OF(X509) * others,
                          STACK_OF(X509) * authorities, muster_error *error);
void issuer_fini(struct issuer *issuer);

/* Whether a chain whose signatures were verified has an authority that may vouch for it. */
bool issuer_admits(const struct issuer *issuer, STACK_OF(X509) * chain);

/* Makes every verification against the store apply issuer_admits. It borrows `issuer`. */
bool issuer_restrict_store(struct issuer *issuer, X509_STORE *store);
