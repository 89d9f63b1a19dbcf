/* One reading of a TLS directory and a policy: who we are, whom we trust, and with what rights.
 * Credentials are immutable and reference-counted. A reload makes new ones, and the old ones are
 * freed when their last holder releases them. */
#pragma once

#include <stdatomic.h>

#include "common/net/tls.h"
#include "common/pki/validity.h"
#include "common/trust/issuer.h"
#include "common/trust/policy.h"
#include "common/trust/revocations.h"

struct credentials_source {
    char directory[LIMIT_PATH_BYTES + 1];   /* Holds tls.crt, tls.key, ca.crt and perhaps ca.crl. */
    char fallback_ca[LIMIT_PATH_BYTES + 1]; /* If not empty, stands in for a missing ca.crt. */
    char policy[LIMIT_PATH_BYTES + 1];      /* The path of the policy file, or empty. */
    enum tls_side side;
    /* For TLS_SERVER: a certificate of ours that states another kind is refused. */
    enum identity_kind daemon;
};

struct credentials {
    atomic_int holders;
    struct credentials_source source;
    uint64_t stamp;
    /* Hold the credentials until any handshake that uses this context has ended. */
    SSL_CTX *context;
    X509 *leaf;
    struct identity own;
    struct validity own_validity;
    STACK_OF(X509) * authorities;
    struct validity authority_validity; /* The validity of the authority that lasts longest. */
    struct issuer issuer;
    struct revocations revocations;
    struct policy *policy;
    /* If not NULL, `base` owns every field but `context` and `revocations`. */
    struct credentials *base;
};

/* Returns a value that changes when any of the files changes, or a link that leads to one. */
uint64_t credentials_stamp(const struct credentials_source *source);

/* Reads the files. Refuses our own certificate if the other side would: when it is out of date, or
 * meant for another use. */
muster_status credentials_load(const struct credentials_source *source, struct credentials **out,
                               muster_error *error);

/* Returns a copy of `current` with the lists that ca.crl has now, for use when the other files are
 * broken. Returns NULL if the lists revoke nothing more, if they are broken too, or if memory ran
 * out. */
struct credentials *credentials_reload_revocations(struct credentials *current,
                                                   const struct credentials_source *source);

/* Adds a reference, and returns its argument. Accepts NULL. */
struct credentials *credentials_hold(struct credentials *credentials);

/* Drops a reference. Accepts NULL. */
void credentials_release(struct credentials *credentials);

/* Identifies the other end of a finished handshake, or says why it would be refused now. The
 * handshake may have used earlier credentials. No signature is checked again, so this is quick. */
muster_status credentials_identify_peer(const struct credentials *credentials, const SSL *ssl,
                                        struct identity *out, muster_error *error);

/* Fails, and says what to renew, if our own certificate or the authority is about to expire or is
 * revoked. */
muster_status credentials_check_life(const struct credentials *credentials, muster_error *error);
