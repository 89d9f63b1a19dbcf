#include "common/net/tls_explain.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/pki/certificate.h"
#include "common/pki/identity.h"
#include "common/pki/validity.h"

void tls_keep_refused(X509_STORE_CTX *verifying)
{
    SSL *ssl = X509_STORE_CTX_get_ex_data(verifying, SSL_get_ex_data_X509_STORE_CTX_idx());
    const int verdict = X509_STORE_CTX_get_error(verifying);
    const bool is_of_any_link = verdict == X509_V_ERR_CERT_HAS_EXPIRED ||
                                verdict == X509_V_ERR_CERT_NOT_YET_VALID ||
                                verdict == X509_V_ERR_CERT_REVOKED;
    X509 *refused = is_of_any_link ? X509_STORE_CTX_get_current_cert(verifying)
                                   : X509_STORE_CTX_get0_cert(verifying);
    if (refused != NULL && SSL_get_app_data(ssl) == NULL && SSL_set_app_data(ssl, refused))
        X509_up_ref(refused);
}

static muster_status explain_name(SSL *ssl, X509 *leaf, muster_error *error)
{
    char hosts[160];
    certificate_list_hosts(leaf, hosts, sizeof hosts);
    char *ip = X509_VERIFY_PARAM_get0_host(SSL_get0_param(ssl), 0) == NULL
                   ? X509_VERIFY_PARAM_get1_ip_asc(SSL_get0_param(ssl))
                   : NULL;
    const char *wanted = ip != NULL ? ip : X509_VERIFY_PARAM_get0_host(SSL_get0_param(ssl), 0);
    if (wanted == NULL)
        wanted = "?";
    error_set(error, MUSTER_UNAUTHENTICATED,
              "the certificate is for %s, not \"%s\"; reissue it with --host %s, or set "
              "MUSTER_TLS_SERVER_NAME",
              hosts[0] != '\0' ? hosts : "no host name", wanted, wanted);
    OPENSSL_free(ip);
    return MUSTER_UNAUTHENTICATED;
}

static muster_status explain_refused_leaf(SSL *ssl, X509 *leaf, muster_error *error)
{
    const long verdict = SSL_get_verify_result(ssl);
    const struct validity validity = validity_of(leaf);
    const struct identity identity = identity_of_certificate(leaf);
    struct certificate_name name;
    certificate_format_subject(X509_get_subject_name(leaf), &name);
    if (identity.kind != IDENTITY_STRANGER)
        TEXT_COPY(name.text, identity_format(&identity).text);
    struct certificate_name issuer;
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return explain_name(ssl, leaf, error);
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        certificate_format_subject(X509_get_issuer_name(leaf), &issuer);
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "its certificate (%.120s) was issued by \"%.120s\", a CA that is not in "
                         "our ca.crt",
                         name.text, issuer.text);
    case TLS_OTHER_ISSUER:
        certificate_format_subject(X509_get_issuer_name(leaf), &issuer);
        return error_set(
            error, MUSTER_UNAUTHENTICATED,
            "its certificate (%.100s) was issued by \"%.100s\", which is not our own "
            "issuer, though under our root; to trust that CA too, add it to our ca.crt",
            name.text, issuer.text);
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "its %scertificate (%.120s) %s; by this host's clock it is %s",
                         X509_check_ca(leaf) != 0 ? "authority's " : "", name.text,
                         validity_describe(&validity).text, validity_format_date(time(NULL)).text);
    case X509_V_ERR_INVALID_PURPOSE:
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "its certificate (%.120s) has the wrong usage: it needs %s", name.text,
                         SSL_is_server(ssl) ? "clientAuth" : "serverAuth");
    case X509_V_ERR_CERT_REVOKED:
        return error_set(error, MUSTER_UNAUTHENTICATED, "its %scertificate (%.120s) was revoked",
                         X509_check_ca(leaf) != 0 ? "authority's " : "", name.text);
    default:
        return error_set(error, MUSTER_UNAUTHENTICATED, "its certificate (%.120s) is refused: %s",
                         name.text, X509_verify_cert_error_string(verdict));
    }
}

/* Explains a TLS alert, which is all that the other end tells us. Returns NULL if the alert is not
 * about our certificate. */
static const char *read_alert(int reason)
{
    switch (reason) {
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return ", whose CA is not in its ca.crt";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        return " as expired; renew it and its chain, or correct the clocks";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
        return " as revoked";
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        return " for having the wrong usage";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        return ": it may not be valid yet by that host's clock, or be for another host name";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
        return "; its log says why";
    default:
        return NULL;
    }
}

static muster_status explain_reason(int reason, const char *words, muster_error *error)
{
    if (read_alert(reason) != NULL)
        return error_set(error, MUSTER_UNAUTHENTICATED, "it refused our certificate%s",
                         read_alert(reason));
    switch (reason) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return error_set(error, MUSTER_UNAUTHENTICATED, "it sent no certificate");
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
    case SSL_R_HTTP_REQUEST:
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it does not speak TLS");
    /* OpenSSL 3.0.2 has no SSL_R_ name for this alert. */
    case SSL_AD_REASON_OFFSET + SSL_AD_NO_APPLICATION_PROTOCOL:
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it does not speak HTTP/2");
    default:
        return error_set(error, MUSTER_UNAVAILABLE, "TLS failed: %s", words);
    }
}

muster_status tls_explain(SSL *ssl, muster_error *error)
{
    const unsigned long code = ERR_peek_error();
    const char *words = ERR_reason_error_string(code);
    X509 *leaf = SSL_get_app_data(ssl);
    const muster_status status =
        leaf != NULL ? explain_refused_leaf(ssl, leaf, error)
                     : explain_reason(ERR_GET_REASON(code),
                                      words != NULL ? words : "no reason given", error);
    SSL_set_app_data(ssl, NULL);
    X509_free(leaf);
    ERR_clear_error();
    return status;
}
