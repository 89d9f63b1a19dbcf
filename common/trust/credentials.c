#include "common/trust/credentials.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/hash.h"
#include "common/pki/pem.h"

static uint64_t stamp_file(uint64_t stamp, const char *path)
{
    struct stat about = {0};
    stat(path, &about);
    const int64_t facts[] = {(int64_t)about.st_dev, (int64_t)about.st_ino, about.st_size,
                             about.st_mtim.tv_sec,  about.st_mtim.tv_nsec, about.st_ctim.tv_sec,
                             about.st_ctim.tv_nsec};
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        stamp = hash_number(stamp, (uint64_t)facts[i]);
    return stamp;
}

uint64_t credentials_stamp(const struct credentials_source *source)
{
    static const char *const names[] = {"tls.crt", "tls.key", "ca.crt", "ca.crl"};
    uint64_t stamp = stamp_file(stamp_file(HASH_START, source->fallback_ca), source->policy);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        stamp = stamp_file(stamp, path_join(source->directory, names[i]).text);
    return stamp;
}

/* Removes the leaf from the chain, and returns it. The leaf is found by its key: it should come
 * first, but people join chains in either order. */
static X509 *take_leaf(STACK_OF(X509) * chain, EVP_PKEY *key)
{
    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (X509_check_private_key(sk_X509_value(chain, i), key))
            return sk_X509_delete(chain, i);
    }
    return NULL;
}

static muster_status check_leaf(struct credentials *credentials, const char *path,
                                muster_error *error)
{
    const struct credentials_source *source = &credentials->source;
    const bool serves = source->side == TLS_SERVER;
    const struct identity *own = &credentials->own;
    credentials->own = identity_of_certificate(credentials->leaf);
    if (serves && own->kind != source->daemon && identity_is_stated(credentials->leaf))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the certificate in %s is that of %s; callers accept only one of kind %s",
                         path, identity_format(own).text, identity_kind_names[source->daemon]);
    if (X509_check_purpose(credentials->leaf,
                           serves ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT, 0) == 1)
        return MUSTER_OK;
    if (X509_check_ca(credentials->leaf) != 0)
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "the certificate in %s is an authority's; name "
                         "the directory of one that it has issued",
                         path);
    return error_set(error, MUSTER_UNAUTHENTICATED,
                     "the certificate in %s has the wrong usage; reissue it with "
                     "digitalSignature and the extended key usage %s",
                     path, serves ? "serverAuth" : "clientAuth");
}

static muster_status check_validity(struct credentials *credentials, muster_error *error)
{
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(credentials->context, &chain);
    credentials->own_validity =
        validity_of_path(credentials->leaf, chain, credentials->authorities);
    if (validity_is_current(&credentials->own_validity))
        return MUSTER_OK;
    return error_set(error, MUSTER_UNAUTHENTICATED,
                     "the certificate in %s %s; renew it, or correct this host's clock",
                     path_join(credentials->source.directory, "tls.crt").text,
                     validity_describe(&credentials->own_validity).text);
}

static void suggest_directory(const struct credentials_source *source, muster_error *error)
{
    const bool serves = source->side == TLS_SERVER;
    error_append(
        error, "; name one identity's directory, such as %s",
        path_join(source->directory, serves ? identity_kind_names[source->daemon] : "node").text);
    if (!serves)
        error_append(error, " to join a job, or %s to see and steer it",
                     path_join(source->directory, "admin").text);
}

static muster_status load_own(struct credentials *credentials, muster_error *error)
{
    const char *directory = credentials->source.directory;
    const struct path chain_path = path_join(directory, "tls.crt");
    const struct path key_path = path_join(directory, "tls.key");
    STACK_OF(X509) *chain = NULL;
    EVP_PKEY *key = NULL;
    muster_status status = pem_read_certificates(chain_path.text, &chain, error);
    if (status == MUSTER_NOT_FOUND && access(path_join(directory, "ca/tls.crt").text, F_OK) == 0)
        suggest_directory(&credentials->source, error);
    if (status == MUSTER_OK)
        status = pem_read_key(key_path.text, &key, error);
    if (status == MUSTER_OK && (credentials->leaf = take_leaf(chain, key)) == NULL)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "the key in %s does not match the certificate in %s", key_path.text,
                           chain_path.text);
    if (status == MUSTER_OK)
        status = check_leaf(credentials, chain_path.text, error);
    ERR_clear_error();
    if (status == MUSTER_OK &&
        !SSL_CTX_use_cert_and_key(credentials->context, credentials->leaf, key, chain, 1))
        status = tls_library_error(error, chain_path.text);
    EVP_PKEY_free(key);
    pem_certificates_free(chain);
    return status;
}

static muster_status load_authorities(struct credentials *credentials, muster_error *error)
{
    const struct credentials_source *source = &credentials->source;
    const struct path usual = path_join(source->directory, "ca.crt");
    const char *path = usual.text;
    muster_status status = pem_read_certificates(path, &credentials->authorities, error);
    if (status == MUSTER_NOT_FOUND && source->fallback_ca[0] != '\0')
        status =
            pem_read_certificates(path = source->fallback_ca, &credentials->authorities, error);
    else if (status == MUSTER_NOT_FOUND)
        error_append(error, "; if the authority is kept elsewhere, set MUSTER_TLS_CA");

    X509_STORE *store = SSL_CTX_get_cert_store(credentials->context);
    struct validity *longest = &credentials->authority_validity;
    for (int i = 0; status == MUSTER_OK && i < sk_X509_num(credentials->authorities); i++) {
        X509 *authority = sk_X509_value(credentials->authorities, i);
        const struct validity validity = validity_of(authority);
        if (validity.end_s > longest->end_s)
            *longest = validity;
        if (!X509_STORE_add_cert(store, authority))
            status = tls_library_error(error, "trust an authority");
    }
    /* Whatever ca.crt lists is trusted, even an intermediate without its root. */
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    if (status == MUSTER_OK && time(NULL) >= longest->end_s)
        return error_set(error, MUSTER_UNAUTHENTICATED, "the authority in %s %s", path,
                         validity_describe(longest).text);
    return status;
}

static muster_status find_own_issuer(struct credentials *credentials, muster_error *error)
{
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(credentials->context, &chain);
    const muster_status status = issuer_init(&credentials->issuer, credentials->leaf, chain,
                                             credentials->authorities, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "%s", credentials->source.directory);
    credentials->issuer.admits_ancestors = credentials->source.side == TLS_CLIENT;
    return issuer_restrict_store(&credentials->issuer, SSL_CTX_get_cert_store(credentials->context))
               ? MUSTER_OK
               : error_no_memory(error);
}

/* Verifies a peer's chain, and checks it against our revocation lists. OpenSSL's own revocation
 * check would demand a fresh list from every authority, and verify each list in every handshake. */
static int verify(X509_STORE_CTX *verifying, void *revocations)
{
    if (X509_verify_cert(verifying) > 0) {
        X509 *revoked = revocations_find(revocations, X509_STORE_CTX_get0_chain(verifying));
        if (revoked == NULL)
            return 1;
        X509_STORE_CTX_set_current_cert(verifying, revoked);
        X509_STORE_CTX_set_error(verifying, X509_V_ERR_CERT_REVOKED);
    }
    tls_keep_refused(verifying);
    return 0;
}

static void credentials_free(struct credentials *credentials)
{
    SSL_CTX_free(credentials->context);
    revocations_fini(&credentials->revocations);
    if (credentials->base != NULL) {
        credentials_release(credentials->base);
    } else {
        X509_free(credentials->leaf);
        issuer_fini(&credentials->issuer);
        pem_certificates_free(credentials->authorities);
        policy_free(credentials->policy);
    }
    free(credentials);
}

muster_status credentials_load(const struct credentials_source *source, struct credentials **out,
                               muster_error *error)
{
    struct credentials *credentials = malloc(sizeof *credentials);
    if (credentials == NULL)
        return error_no_memory(error);
    *credentials = (struct credentials){.holders = 1,
                                        .source = *source,
                                        .stamp = credentials_stamp(source),
                                        .context = tls_context_mutual(source->side)};
    muster_status status = credentials->context != NULL ? load_own(credentials, error)
                                                        : tls_library_error(error, "set up TLS");
    if (status == MUSTER_OK)
        status = load_authorities(credentials, error);
    if (status == MUSTER_OK)
        status = check_validity(credentials, error);
    if (status == MUSTER_OK)
        status = find_own_issuer(credentials, error);
    if (status == MUSTER_OK)
        status = revocations_load(path_join(source->directory, "ca.crl").text,
                                  credentials->authorities, &credentials->revocations, error);
    if (status == MUSTER_OK && source->policy[0] != '\0')
        status = policy_load(source->policy, &credentials->policy, error);
    if (status != MUSTER_OK) {
        credentials_free(credentials);
        return status;
    }
    SSL_CTX_set_cert_verify_callback(credentials->context, verify, &credentials->revocations);
    *out = credentials;
    return MUSTER_OK;
}

static bool revokes_more(const struct revocations *fresh, const struct revocations *current)
{
    for (size_t i = 0; i < fresh->count; i++) {
        if (!revocations_has_id(current, fresh->ids[i]))
            return true;
    }
    return false;
}

/* An SSL_CTX checks against one set of revocation lists, so new lists need a new SSL_CTX. */
static bool copy_context(struct credentials *credentials)
{
    SSL_CTX *model = credentials->base->context;
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(model, &chain);
    SSL_CTX *context = credentials->context = tls_context_mutual(credentials->source.side);
    if (context == NULL || !SSL_CTX_use_cert_and_key(context, credentials->leaf,
                                                     SSL_CTX_get0_privatekey(model), chain, 1))
        return false;
    SSL_CTX_set1_cert_store(context, SSL_CTX_get_cert_store(model));
    SSL_CTX_set_cert_verify_callback(context, verify, &credentials->revocations);
    return true;
}

struct credentials *credentials_reload_revocations(struct credentials *current,
                                                   const struct credentials_source *source)
{
    struct credentials *fresh = malloc(sizeof *fresh);
    if (fresh == NULL)
        return NULL;
    struct credentials *base = current->base != NULL ? current->base : current;
    *fresh = (struct credentials){.holders = 1,
                                  .source = base->source,
                                  .stamp = base->stamp,
                                  .leaf = base->leaf,
                                  .own = base->own,
                                  .own_validity = base->own_validity,
                                  .authorities = base->authorities,
                                  .authority_validity = base->authority_validity,
                                  .issuer = base->issuer,
                                  .policy = base->policy,
                                  .base = credentials_hold(base)};
    muster_error error;
    if (revocations_load(path_join(source->directory, "ca.crl").text, fresh->authorities,
                         &fresh->revocations, &error) == MUSTER_OK &&
        revocations_keep(&fresh->revocations, current->revocations.lists, fresh->authorities,
                         &error) == MUSTER_OK &&
        revokes_more(&fresh->revocations, &current->revocations) && copy_context(fresh))
        return fresh;
    ERR_clear_error();
    credentials_free(fresh);
    return NULL;
}

struct credentials *credentials_hold(struct credentials *credentials)
{
    if (credentials != NULL)
        credentials->holders++;
    return credentials;
}

void credentials_release(struct credentials *credentials)
{
    if (credentials != NULL && --credentials->holders == 0)
        credentials_free(credentials);
}

muster_status credentials_identify_peer(const struct credentials *credentials, const SSL *ssl,
                                        struct identity *out, muster_error *error)
{
    STACK_OF(X509) *chain = SSL_get0_verified_chain(ssl);
    *out = policy_identify(credentials->policy, SSL_get0_peer_certificate(ssl));
    const X509 *revoked = revocations_find(&credentials->revocations, chain);
    const char *flaw = revoked == sk_X509_value(chain, 0) ? "was revoked"
                       : revoked != NULL                  ? "has an issuer that was revoked"
                       : !issuer_admits(&credentials->issuer, chain)
                           ? "is from a CA that has left ca.crt"
                           : NULL;
    ERR_clear_error();
    return flaw == NULL ? MUSTER_OK
                        : error_set(error, MUSTER_UNAUTHENTICATED, "the certificate of %s %s",
                                    identity_format(out).text, flaw);
}

muster_status credentials_check_life(const struct credentials *credentials, muster_error *error)
{
    const char *directory = credentials->source.directory;
    if (revocations_has(&credentials->revocations, credentials->leaf))
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "the certificate in %s was revoked; it needs a new one, with a new key",
                         directory);
    if (validity_is_ending(&credentials->own_validity))
        return error_set(error, MUSTER_UNAUTHENTICATED, "the certificate in %s %s; renew it",
                         directory, validity_describe(&credentials->own_validity).text);
    if (validity_is_ending(&credentials->authority_validity))
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "the authority that %s trusts %s; add a new one to every ca.crt",
                         directory, validity_describe(&credentials->authority_validity).text);
    return MUSTER_OK;
}
