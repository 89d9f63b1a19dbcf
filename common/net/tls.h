/* TLS configurations: mutual TLS under an authority for the control plane, and pinned keys for
 * peers. They trust nothing from the system, and never resume a session. */
#pragma once

#include <openssl/ssl.h>

#include "common/base/error.h"
#include "common/net/tls_explain.h"
#include "common/pki/certificate.h"
#include "common/pki/identity.h"

enum tls_side {
    TLS_CLIENT,
    TLS_SERVER
};

/* Creates a context that requires the peer's certificate and offers HTTP/2, but has no key or
 * authority yet. Returns NULL on failure. */
SSL_CTX *tls_context_mutual(enum tls_side side);

/* Creates a context with a fresh key, for either side. Any key passes the handshake, so the caller
 * must compare tls_peer_fingerprint with the expected fingerprint before it trusts the other end or
 * sends it anything. */
muster_status tls_context_pinned(SSL_CTX **out, char fingerprint[FINGERPRINT_DIGITS + 1],
                                 muster_error *error);

/* Makes a client's handshake fail unless the certificate is for this name or IP address. */
bool tls_expect_name(SSL *ssl, const char *name);

bool tls_peer_fingerprint(const SSL *ssl, char fingerprint[FINGERPRINT_DIGITS + 1]);

/* Turns OpenSSL's error queue into an error, and empties the queue. */
muster_status tls_library_error(muster_error *error, const char *doing);
