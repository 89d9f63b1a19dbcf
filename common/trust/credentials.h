/* One reading of a TLS directory and a policy: who we are, whom we trust, and with what rights. It
 * never changes. A newer reading takes its place, and it goes with its last holder. */
#pragma once

#include <stdatomic.h>

#include "common/net/tls.h"
#include "common/pki/validity.h"
#include "common/trust/issuer.h"
#include "common/trust/policy.h"
#include "common/trust/revocations.h"

struct credentials_source {
    char directory[LIMIT_PATH_BYTES + 1];   /* Of tls.crt, tls.key, ca.crt and perhaps ca.crl. */
    char fallback_ca[LIMIT_PATH_BYTES + 1]; /* If not empty, stands in for a missing ca.crt. */
    char policy[LIMIT_PATH_BYTES + 1];      /* May be empty. */
    enum tls_side side;
    enum identity_kind daemon; /* What a TLS_SERVER's certificate must not contradict. */
};

struct credentials {
    atomic_int holders;
    struct credentials_source source;
    uint64_t stamp;
    SSL_CTX *context; /* Hold the credentials until a handshake with it has ended. */
    X509 *leaf;
    struct identity own;
    struct validity own_validity;
    STACK_OF(X509) * authorities;
    struct validity authority_validity; /* Of the one that lasts longest. */
    struct issuer issuer;
    struct revocations revocations;
    struct policy *policy;
    struct credentials *base; /* If not NULL, it owns all but `context` and `revocations`. */
};

/* Changes when any of the files does, or a link that leads to one. */
uint64_t credentials_stamp(const struct credentials_source *source);

/* Refuses a certificate of our own that the other side would: one out of date, or for another use.
 */
muster_status credentials_load(const struct credentials_source *source, struct credentials **out,
                               muster_error *error);

/* For when the other files are broken: gives `current` with the lists that ca.crl has now. NULL if
 * they revoke nothing more, if they are broken too, or if memory ran out. */
struct credentials *credentials_reload_revocations(struct credentials *current,
                                                   const struct credentials_source *source);

/* Both accept NULL. */
struct credentials *credentials_hold(struct credentials *credentials);
void credentials_release(struct credentials *credentials);

/* Who the other end of a finished handshake is, or why it would be refused now. The handshake may
 * have been under an earlier reading. No signature is checked again, so this is quick. */
muster_status credentials_judge(const struct credentials *credentials, const SSL *ssl,
                                struct identity *out, muster_error *error);

/* Fails, with what to renew, if our own certificate or the authority is near its end or revoked. */
muster_status credentials_check_life(const struct credentials *credentials, muster_error *error);
