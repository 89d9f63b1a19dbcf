/* Turns OpenSSL's failures into messages that say which side must change what. */
#pragma once

#include <openssl/ssl.h>

#include "common/base/error.h"

/* Saves the certificate that a verification callback refuses, so that tls_explain can describe
 * it. */
void tls_keep_refused(X509_STORE_CTX *verifying);

/* Says why the last OpenSSL call on `ssl` failed, with the fix where one is known. The status is
 * MUSTER_UNAUTHENTICATED for a refused certificate, MUSTER_FAILED_PRECONDITION if the other end
 * does not speak TLS as we do, and otherwise MUSTER_UNAVAILABLE. */
muster_status tls_explain(SSL *ssl, muster_error *error);

/* The verification error for a certificate from another issuer under our root. OpenSSL itself never
 * gives this error when any authority may end a chain, and it reports it to the other end as
 * "unknown CA". */
#define TLS_OTHER_ISSUER X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT
