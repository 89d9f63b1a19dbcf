/* Turns OpenSSL's failures into messages that say which side must change what. */
#include "common/net/tls.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/base/text.h"

static void list_hosts(X509 *certificate, char *to, size_t capacity)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_DNS && name->type != GEN_IPADD)
            continue;
        const ASN1_STRING *value = name->type == GEN_DNS ? name->d.dNSName : name->d.iPAddress;
        const uint8_t *bytes = ASN1_STRING_get0_data(value);
        const int size = ASN1_STRING_length(value);
        char host[LIMIT_HOST_BYTES + 1] = "";
        if (name->type == GEN_DNS)
            text_append(host, sizeof host, "%.*s", size, bytes);
        else if (size == 4 || size == 16)
            inet_ntop(size == 4 ? AF_INET : AF_INET6, bytes, host, sizeof host);
        text_append(to, capacity, "%s\"%s\"", to[0] != '\0' ? ", " : "", host);
    }
    GENERAL_NAMES_free(names);
}

static muster_status explain_name(SSL *ssl, X509 *leaf, muster_error *error)
{
    char hosts[160] = "";
    list_hosts(leaf, hosts, sizeof hosts);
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
    char issuer[128];
    X509_NAME_oneline(X509_get_issuer_name(leaf), issuer, sizeof issuer);
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return explain_name(ssl, leaf, error);
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "its certificate was issued by \"%s\", a CA that is not in our ca.crt",
                         issuer);
    default:
        return error_set(error, MUSTER_UNAUTHENTICATED, "its certificate is refused: %s",
                         X509_verify_cert_error_string(verdict));
    }
}

static muster_status explain_reason(int reason, const char *words, muster_error *error)
{
    switch (reason) {
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "it refused our certificate, whose CA is not in its ca.crt");
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
        return error_set(error, MUSTER_UNAUTHENTICATED, "it refused our certificate (%s)", words);
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return error_set(error, MUSTER_UNAUTHENTICATED, "it sent no certificate");
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
    case SSL_R_HTTP_REQUEST:
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it does not speak TLS");
    case SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL:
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
