#include "certs/renewal.h"

#include <openssl/pem.h>
#include <unistd.h>

#include "certs/profile.h"
#include "certs/revocation.h"
#include "common/net/tls.h"
#include "common/pki/pem.h"
#include "common/pki/validity.h"

enum {
    DAY_S = 24 * 3600
};

/* Whether the file holds the certificate's key. A key that cannot be read, such as an encrypted
 * one, is assumed to match. */
static bool is_key_of(const char *path, X509 *certificate)
{
    EVP_PKEY *key = NULL;
    const bool matches = pem_read_key(path, &key, NULL) != MUSTER_OK ||
                         EVP_PKEY_eq(X509_get0_pubkey(certificate), key) == 1;
    EVP_PKEY_free(key);
    return matches;
}

static muster_status choose_key(const struct renewal *renewal, const char *key_path, X509 *current,
                                EVP_PKEY **out, muster_error *error)
{
    const bool holds_key = access(key_path, F_OK) == 0;
    if (renewal->request_path != NULL && holds_key)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "%s would not match a certificate for --csr; use --new-key", key_path);
    if (renewal->request_path != NULL)
        return signer_read_request(renewal->request_path, out, error);
    if (renewal->makes_key && !holds_key)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "there is no %s, so its owner keeps the key; ask for a request, and use "
                         "--csr",
                         key_path);
    if (!renewal->makes_key && holds_key && !is_key_of(key_path, current))
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "%s is not the key of its certificate, as after a renewal that was cut "
                         "short; use --new-key",
                         key_path);
    *out = renewal->makes_key ? certificate_key_new() : X509_get_pubkey(current);
    return *out != NULL ? MUSTER_OK : tls_library_error(error, "make the key");
}

/* `key` is NULL if the old key is kept. */
static muster_status write_files(const char *directory, X509 *certificate, EVP_PKEY *key,
                                 muster_error *error)
{
    struct replacement files[] = {{path_join(directory, "tls.crt"), 0644},
                                  {path_join(directory, "tls.key"), 0600}};
    BIO *pems[] = {BIO_new(BIO_s_mem()), BIO_new(BIO_s_secmem())};
    const bool is_printed =
        pems[0] != NULL && pems[1] != NULL && PEM_write_bio_X509(pems[0], certificate) &&
        (key == NULL || PEM_write_bio_PrivateKey(pems[1], key, NULL, NULL, 0, NULL, NULL));
    for (size_t i = 0; is_printed && i < COUNT_OF(files); i++) {
        char *text;
        files[i].size = (size_t)BIO_get_mem_data(pems[i], &text);
        files[i].bytes = text;
    }
    const muster_status status = is_printed ? file_replace(files, key != NULL ? 2 : 1, error)
                                            : tls_library_error(error, directory);
    BIO_free(pems[0]);
    BIO_free(pems[1]);
    return status;
}

static muster_status renew(const struct signer *signer, const struct renewal *renewal,
                           X509 *current, muster_error *error)
{
    const struct path directory = path_join(signer->directory, renewal->name);
    const struct validity life = validity_of(current);
    const int64_t days = MIN(MAX((life.end_s - life.start_s) / DAY_S, 1), AUTHORITY_DAYS);
    EVP_PKEY *key = NULL;
    X509 *fresh = NULL;
    muster_status status =
        choose_key(renewal, path_join(directory.text, "tls.key").text, current, &key, error);
    if (status == MUSTER_OK && !renewal->makes_key)
        status = revocation_check_key(signer, key, current, error);
    if (status == MUSTER_OK) {
        fresh =
            profile_successor(signer, current, key, renewal->days != 0 ? renewal->days : (int)days);
        status = fresh != NULL ? signer_record(signer, renewal->name, fresh, error)
                               : tls_library_error(error, "make the certificate");
    }
    if (status == MUSTER_OK)
        status = write_files(directory.text, fresh, renewal->makes_key ? key : NULL, error);
    X509_free(fresh);
    EVP_PKEY_free(key);
    return status;
}

muster_status authority_renew(const char *directory, const struct renewal *renewal,
                              muster_error *error)
{
    struct signer signer = {0};
    X509 *current = NULL;
    muster_status status = signer_check_name(renewal->name, error);
    if (status == MUSTER_OK)
        status = signer_open(directory, &signer, error);
    if (status == MUSTER_OK)
        status = signer_read_current(&signer, renewal->name, &current, error);
    if (status == MUSTER_OK)
        status = renew(&signer, renewal, current, error);
    X509_free(current);
    signer_fini(&signer);
    return status;
}
