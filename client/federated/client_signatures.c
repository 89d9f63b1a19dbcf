#include "client/federated/client_signatures.h"

#include <openssl/err.h>
#include <string.h>

#include "common/pki/pem.h"

/* TLS signs with the same key, but never a text that begins like this, so neither signature can
 * pass for the other. */
#define PREFACE "muster secure aggregation 1"

enum {
    LEAST_SECURITY_LEVEL = 2 /* 112 bits of security, as RSA has with 2048-bit keys. */
};

struct statement {
    char preface[sizeof PREFACE];
    uint8_t digest[SECRET_BYTES];
};

static struct statement statement_of(const uint8_t digest[SECRET_BYTES])
{
    struct statement statement = {PREFACE};
    memcpy(statement.digest, digest, SECRET_BYTES);
    return statement;
}

static const EVP_MD *hash_for(const EVP_PKEY *key)
{
    return EVP_PKEY_is_a(key, "ED25519") || EVP_PKEY_is_a(key, "ED448") ? NULL : EVP_sha256();
}

muster_status client_signatures_read_peers(const char *path, STACK_OF(X509) * *out,
                                           muster_error *error)
{
    const muster_status status = pem_read_certificates(path, out, error);
    for (int i = 0; status == MUSTER_OK && i < sk_X509_num(*out); i++) {
        if (X509_check_ca(sk_X509_value(*out, i)) == 0)
            continue;
        /* A tls.crt may carry its issuers, and listing one must not make it a participant. */
        X509_free(sk_X509_delete(*out, i--));
        if (sk_X509_num(*out) == 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "%s has only authorities; list the clients' own certificates", path);
    }
    return status;
}

static bool append_certificate(X509 *certificate, struct buffer *to)
{
    uint8_t *bytes = NULL;
    const int size = i2d_X509(certificate, &bytes);
    const bool is_appended = size > 0 && buffer_append(to, bytes, (size_t)size);
    OPENSSL_free(bytes);
    return is_appended;
}

muster_status client_signatures_write_chain(const struct client_signatures *signer,
                                            struct buffer *to, muster_error *error)
{
    STACK_OF(X509) *issuers = NULL;
    SSL_CTX_get0_chain_certs(signer->credentials->context, &issuers);
    bool is_whole = append_certificate(signer->credentials->leaf, to);
    for (int i = 0; is_whole && i < sk_X509_num(issuers); i++)
        is_whole = append_certificate(sk_X509_value(issuers, i), to);
    return is_whole ? MUSTER_OK : error_no_memory(error);
}

muster_status client_signatures_sign(const struct client_signatures *signer,
                                     const uint8_t digest[SECRET_BYTES], struct buffer *to,
                                     muster_error *error)
{
    const struct statement statement = statement_of(digest);
    EVP_PKEY *key = SSL_CTX_get0_privatekey(signer->credentials->context);
    size_t size = (size_t)EVP_PKEY_get_size(key);
    buffer_consume(to, buffer_size(to));
    uint8_t *room = buffer_reserve(to, size);
    EVP_MD_CTX *signing = EVP_MD_CTX_new();
    const bool is_signed =
        room != NULL && signing != NULL &&
        EVP_DigestSignInit(signing, NULL, hash_for(key), NULL, key) == 1 &&
        EVP_DigestSign(signing, room, &size, (const uint8_t *)&statement, sizeof statement) == 1;
    EVP_MD_CTX_free(signing);
    if (!is_signed)
        return tls_library_error(error, "sign with the client's key");
    buffer_commit(to, size);
    return MUSTER_OK;
}

bool client_signatures_verify(EVP_PKEY *key, const uint8_t digest[SECRET_BYTES],
                              ProtobufCBinaryData signature)
{
    const struct statement statement = statement_of(digest);
    EVP_MD_CTX *verifying = EVP_MD_CTX_new();
    const bool is_sound = verifying != NULL && signature.len > 0 &&
                          EVP_DigestVerifyInit(verifying, NULL, hash_for(key), NULL, key) == 1 &&
                          EVP_DigestVerify(verifying, signature.data, signature.len,
                                           (const uint8_t *)&statement, sizeof statement) == 1;
    EVP_MD_CTX_free(verifying);
    ERR_clear_error();
    return is_sound;
}

static bool read_chain(ProtobufCBinaryData bytes, STACK_OF(X509) * chain)
{
    for (size_t done = 0; done < bytes.len;) {
        const uint8_t *next = bytes.data + done;
        X509 *certificate = d2i_X509(NULL, &next, (long)(bytes.len - done));
        if (certificate == NULL || sk_X509_push(chain, certificate) <= 0) {
            X509_free(certificate);
            return false;
        }
        done = (size_t)(next - bytes.data);
    }
    return bytes.len > 0;
}

static muster_status check_chain(const struct credentials *credentials, STACK_OF(X509) * chain,
                                 muster_error *error)
{
    X509_STORE_CTX *verifying = X509_STORE_CTX_new();
    muster_status status = MUSTER_OK;
    if (verifying == NULL ||
        X509_STORE_CTX_init(verifying, SSL_CTX_get_cert_store(credentials->context),
                            sk_X509_value(chain, 0), chain) != 1 ||
        X509_STORE_CTX_set_purpose(verifying, X509_PURPOSE_SSL_CLIENT) != 1) {
        X509_STORE_CTX_free(verifying);
        return error_no_memory(error);
    }
    X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(verifying), LEAST_SECURITY_LEVEL);
    if (X509_verify_cert(verifying) != 1)
        status = error_set(error, MUSTER_PERMISSION_DENIED, "its certificate is not trusted: %s",
                           X509_verify_cert_error_string(X509_STORE_CTX_get_error(verifying)));
    else if (revocations_find(&credentials->revocations, X509_STORE_CTX_get0_chain(verifying)))
        status = error_set(error, MUSTER_PERMISSION_DENIED, "its certificate was revoked");
    X509_STORE_CTX_free(verifying);
    return status;
}

/* Peers are matched by key, so that renewing a certificate need not change everybody's list. */
static bool is_listed(STACK_OF(X509) * peers, const X509 *certificate)
{
    for (int i = 0; i < sk_X509_num(peers); i++) {
        if (EVP_PKEY_eq(X509_get0_pubkey(sk_X509_value(peers, i)), X509_get0_pubkey(certificate)) ==
            1)
            return true;
    }
    return false;
}

/* Checks whose certificate this is. A certificate without a muster:// name gets its rights from the
 * server's policy, which clients cannot see, so such a certificate must be among the peers. */
static muster_status check_holder(const struct client_signatures *signer, X509 *leaf,
                                  const char *name, muster_error *error)
{
    const struct identity identity = identity_of_certificate(leaf);
    const char *job = signer->credentials->own.job;
    if (signer->peers != NULL && !is_listed(signer->peers, leaf))
        return error_set(error, MUSTER_PERMISSION_DENIED, "its certificate is not among the peers");
    if (!identity_is_stated(leaf))
        return signer->peers != NULL
                   ? MUSTER_OK
                   : error_set(error, MUSTER_PERMISSION_DENIED,
                               "its certificate has no Muster name, so it must be among the peers");
    if (identity.kind != IDENTITY_CLIENT || strcmp(identity.name, name) != 0 ||
        (job[0] != '\0' && identity.job[0] != '\0' && strcmp(job, identity.job) != 0))
        return error_set(error, MUSTER_PERMISSION_DENIED, "its certificate is that of %s",
                         identity_format(&identity).text);
    return MUSTER_OK;
}

muster_status client_signatures_check_peer(const struct client_signatures *signer,
                                           const Muster__V1__Note *note, EVP_PKEY **out,
                                           muster_error *error)
{
    STACK_OF(X509) *chain = sk_X509_new_null();
    muster_status status = chain != NULL ? MUSTER_OK : error_no_memory(error);
    if (status == MUSTER_OK && !read_chain(note->certificates, chain))
        status = error_set(error, MUSTER_PERMISSION_DENIED, "it has no certificate");
    if (status == MUSTER_OK)
        status = check_chain(signer->credentials, chain, error);
    if (status == MUSTER_OK)
        status = check_holder(signer, sk_X509_value(chain, 0), note->client, error);
    if (status == MUSTER_OK && (*out = X509_get_pubkey(sk_X509_value(chain, 0))) == NULL)
        status = error_no_memory(error);
    pem_certificates_free(chain);
    ERR_clear_error();
    return status;
}
