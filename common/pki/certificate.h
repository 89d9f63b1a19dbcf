/* Making keys and certificates, and telling them apart. */
#pragma once

#include <openssl/x509v3.h>
#include <stdbool.h>

enum {
    FINGERPRINT_DIGITS = 64,
    CERTIFICATE_ID_DIGITS = 32
};

/* Generates a P-256 key, which every gRPC stack accepts. Returns NULL on failure. */
EVP_PKEY *certificate_key_new(void);

/* Creates an unsigned certificate that is its own issuer, with a random serial number. It is valid
 * from an hour ago, for hosts whose clocks lag. Returns NULL on failure. */
X509 *certificate_new(const char *common_name, EVP_PKEY *key, int days);

/* SHA-256 of the public key, in hexadecimal. `to` holds FINGERPRINT_DIGITS + 1. */
bool certificate_fingerprint(const X509 *certificate, char *to);

/* Derives an id from the issuer and the serial number, by which revocation lists name a
 * certificate. `to` holds CERTIFICATE_ID_DIGITS + 1. */
bool certificate_id(const X509_NAME *issuer, const ASN1_INTEGER *serial, char *to);

/* A name from a certificate, in printable ASCII. */
struct certificate_name {
    char text[1024];
};

/* Formats a DNS name, an IP address or a URI. Returns false unless the text is the whole name. */
bool certificate_format_name(const GENERAL_NAME *name, struct certificate_name *out);

/* Formats a subject or an issuer as in RFC 2253: "CN=alice,O=Example". Returns false unless the
 * text is the whole name. */
bool certificate_format_subject(const X509_NAME *subject, struct certificate_name *out);

/* Formats the serial number in hexadecimal. */
void certificate_format_serial(const X509 *certificate, struct certificate_name *out);

/* Lists the certificate's DNS names and IP addresses, quoted and separated by commas. */
void certificate_list_hosts(const X509 *certificate, char *to, size_t capacity);
