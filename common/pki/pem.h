/* Reads PEM files as people have them: with CRLF, a byte order mark, indentation, or other text
 * around the blocks. Errors name the file. */
#pragma once

#include <openssl/x509.h>

#include "common/base/error.h"

/* Reads one or more certificates, in the file's order. Free them with pem_certificates_free. */
muster_status pem_read_certificates(const char *path, STACK_OF(X509) * *out, muster_error *error);
void pem_certificates_free(STACK_OF(X509) * certificates);

/* Reads a PKCS#1, SEC1 or PKCS#8 key. An encrypted key is refused; nothing ever prompts. */
muster_status pem_read_key(const char *path, EVP_PKEY **out, muster_error *error);

muster_status pem_read_request(const char *path, X509_REQ **out, muster_error *error);

/* Reads one or more revocation lists. A single list may also be DER, as authorities publish
 * them. */
muster_status pem_read_revocation_lists(const char *path, STACK_OF(X509_CRL) * *out,
                                        muster_error *error);
