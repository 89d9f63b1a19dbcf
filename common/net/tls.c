#include "common/net/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "common/base/text.h"
#include "common/net/address.h"

enum {
    PINNED_KEY_DAYS = 3650
};

/* HTTP/1.1 is accepted only in order to tell the caller what to change. */
static const uint8_t http2_only[] = "\x02h2";
static const uint8_t http2_first[] = "\x02h2\x08http/1.1";

muster_status tls_library_error(muster_error *error, const char *doing)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return error_set(error, MUSTER_INTERNAL, "%s: %s", doing,
                     reason != NULL ? reason : "OpenSSL failed");
}

/* OpenSSL refuses a list of groups if its providers lack one, as they lack X25519 in FIPS mode. It
 * leaves out a missing cipher by itself. */
static bool set_groups(SSL_CTX *context)
{
    static const char *const groups[] = {"X25519", "P-256", "P-384"};
    char list[32] = "";
    ERR_set_mark();
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        if (SSL_CTX_set1_groups_list(context, groups[i]))
            text_append(list, sizeof list, "%s%s", list[0] != '\0' ? ":" : "", groups[i]);
    }
    ERR_pop_to_mark();
    return list[0] != '\0' && SSL_CTX_set1_groups_list(context, list);
}

static SSL_CTX *context_new(int least_version)
{
    /* OpenSSL's exit handler would pull its state from under a control thread that still runs. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (context == NULL)
        return NULL;
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION |
                                     SSL_OP_IGNORE_UNEXPECTED_EOF |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* Groups and suites are ours to choose: a system's defaults can be three times slower. */
    if (SSL_CTX_set_min_proto_version(context, least_version) &&
        SSL_CTX_set_num_tickets(context, 0) &&
        SSL_CTX_set_session_id_context(context, (const uint8_t *)"muster", strlen("muster")) &&
        set_groups(context) && SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") &&
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                                          "TLS_CHACHA20_POLY1305_SHA256"))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

static int choose_protocol(SSL *ssl UNUSED, const uint8_t **out, uint8_t *out_size,
                           const uint8_t *offered, unsigned offered_size, void *context UNUSED)
{
    return SSL_select_next_proto((uint8_t **)out, out_size, http2_first, sizeof http2_first - 1,
                                 offered, offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *tls_context_mutual(enum tls_side side)
{
    SSL_CTX *context = context_new(TLS1_2_VERSION);
    if (context == NULL)
        return NULL;
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    if (side == TLS_SERVER) {
        SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    } else if (SSL_CTX_set_alpn_protos(context, http2_only, sizeof http2_only - 1) != 0) {
        SSL_CTX_free(context);
        return NULL;
    }
    return context;
}

static int accept_any_key(X509_STORE_CTX *verifying UNUSED, void *context UNUSED)
{
    return 1;
}

muster_status tls_context_pinned(SSL_CTX **out, char fingerprint[FINGERPRINT_DIGITS + 1],
                                 muster_error *error)
{
    SSL_CTX *context = context_new(TLS1_3_VERSION);
    EVP_PKEY *key = certificate_key_new();
    X509 *certificate = key != NULL ? certificate_new("muster peer", key, PINNED_KEY_DAYS) : NULL;
    const bool is_made = context != NULL && certificate != NULL &&
                         X509_sign(certificate, key, EVP_sha256()) > 0 &&
                         SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1) &&
                         certificate_fingerprint(certificate, fingerprint);
    X509_free(certificate);
    EVP_PKEY_free(key);
    if (!is_made) {
        SSL_CTX_free(context);
        return tls_library_error(error, "make this node's peer key");
    }
    /* The handshake still proves that the other end holds the key that it shows. */
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_cert_verify_callback(context, accept_any_key, NULL);
    *out = context;
    return MUSTER_OK;
}

bool tls_expect_name(SSL *ssl, const char *name)
{
    if (address_is_numeric(name))
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name) == 1;

    /* A final dot stops the resolver's search, and is no part of the certified name. */
    char *bare = OPENSSL_strdup(name);
    if (bare == NULL)
        return false;
    const size_t length = strlen(bare);
    if (length > 1 && bare[length - 1] == '.')
        bare[length - 1] = '\0';
    SSL_set_hostflags(ssl,
                      X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    const bool is_set = SSL_set1_host(ssl, bare) && SSL_set_tlsext_host_name(ssl, bare);
    OPENSSL_free(bare);
    return is_set;
}

bool tls_peer_fingerprint(const SSL *ssl, char fingerprint[FINGERPRINT_DIGITS + 1])
{
    return certificate_fingerprint(SSL_get0_peer_certificate(ssl), fingerprint);
}
