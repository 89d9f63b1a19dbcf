/* Making keys and certificates, and telling them apart. */
#pragma once

#include <openssl/x509v3.h>
#include <stdbool.h>

enum {
    FINGERPRINT_DIGITS = 64,
    CERTIFICATE_ID_DIGITS = 32
};

/* P-256, which every gRPC stack accepts. NULL on failure. */
EVP_PKEY *certificate_key_new(void);

/* Unsigned and its own issuer, with a random serial number. It is valid from an hour ago, for
 * hosts whose clocks lag. NULL on failure. */
X509 *certificate_new(const char *common_name, EVP_PKEY *key, int days);

/* SHA-256 of the public key, in hexadecimal. `to` holds FINGERPRINT_DIGITS + 1. */
bool certificate_fingerprint(const X509 *certificate, char *to);

/* Names one certificate as a revocation list does. `to` holds CERTIFICATE_ID_DIGITS + 1. */
bool certificate_id(const X509_NAME *issuer, const ASN1_INTEGER *serial, char *to);

/* Printable ASCII. */
struct certificate_name {
    char text[1024];
};

/* Both are false unless the text is the whole name. The first takes a DNS name, an IP address or a
 * URI. The second gives a subject or an issuer as RFC 2253 has it: "CN=alice,O=Example". */
bool certificate_format_name(const GENERAL_NAME *name, struct certificate_name *out);
bool certificate_format_subject(const X509_NAME *subject, struct certificate_name *out);

/* In hexadecimal. */
void certificate_format_serial(const X509 *certificate, struct certificate_name *out);

/* Its DNS names and IP addresses, in quotes and with commas between. */
void certificate_list_hosts(const X509 *certificate, char *to, size_t capacity);
