/* Making keys and certificates, and telling them apart. */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>

enum {
    FINGERPRINT_DIGITS = 64
};

/* P-256, which every gRPC stack accepts. NULL on failure. */
EVP_PKEY *certificate_key_new(void);

/* Unsigned and its own issuer, with a random serial number. It is valid from an hour ago, for
 * hosts whose clocks lag. NULL on failure. */
X509 *certificate_new(const char *common_name, EVP_PKEY *key, int days);

/* SHA-256 of the public key, in hexadecimal. `to` holds FINGERPRINT_DIGITS + 1. */
bool certificate_fingerprint(const X509 *certificate, char *to);
