#include "certs/revocation.h"

#include <dirent.h>
#include <errno.h>
#include <openssl/pem.h>
#include <unistd.h>

#include "certs/profile.h"
#include "common/net/tls.h"
#include "common/pki/pem.h"

static bool is_own(const struct signer *signer, const X509_CRL *list)
{
    return X509_NAME_cmp(X509_CRL_get_issuer(list), X509_get_subject_name(signer->certificate)) ==
           0;
}

muster_status revocation_read(const struct signer *signer, X509_CRL **out, muster_error *error)
{
    const struct path path = path_join(signer->directory, "ca/ca.crl");
    STACK_OF(X509_CRL) *lists = NULL;
    muster_status status = pem_read_revocation_lists(path.text, &lists, error);
    *out = NULL;
    for (int i = 0; *out == NULL && i < sk_X509_CRL_num(lists); i++) {
        if (is_own(signer, sk_X509_CRL_value(lists, i)))
            *out = sk_X509_CRL_delete(lists, i);
    }
    sk_X509_CRL_pop_free(lists, X509_CRL_free);
    if (*out != NULL && X509_CRL_verify(*out, signer->key) != 1)
        status = error_set(error, MUSTER_DATA_LOSS, "the list in %s is damaged", path.text);
    return status == MUSTER_NOT_FOUND ? MUSTER_OK : status;
}

static bool is_revoked_with(X509_CRL *list, X509 *certificate, const EVP_PKEY *key)
{
    X509_REVOKED *entry;
    return X509_CRL_get0_by_cert(list, &entry, certificate) == 1 &&
           EVP_PKEY_eq(X509_get0_pubkey(certificate), key) == 1;
}

muster_status revocation_check_key(const struct signer *signer, const EVP_PKEY *key, X509 *current,
                                   muster_error *error)
{
    X509_CRL *list;
    muster_status status = revocation_read(signer, &list, error);
    if (list == NULL)
        return status;
    bool is_revoked = false;
    STACK_OF(X509) *issued = NULL;
    if (current != NULL && EVP_PKEY_eq(X509_get0_pubkey(current), key) == 1)
        is_revoked = is_revoked_with(list, current, key);
    else if (status == MUSTER_OK)
        status = signer_recall_all(signer, &issued, error);
    for (int i = 0; !is_revoked && i < sk_X509_num(issued); i++)
        is_revoked = is_revoked_with(list, sk_X509_value(issued, i), key);
    pem_certificates_free(issued);
    X509_CRL_free(list);
    if (status == MUSTER_OK && is_revoked)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "a certificate with that key was revoked, so it needs another key: use "
                         "--new-key, or --csr with a fresh request");
    return status;
}

static muster_status write_list(const struct signer *signer, const char *name, const X509_CRL *list,
                                muster_error *error)
{
    const struct path path = path_join(path_join(signer->directory, name).text, "ca.crl");
    STACK_OF(X509_CRL) *earlier = NULL;
    muster_status status = pem_read_revocation_lists(path.text, &earlier, error);
    if (status != MUSTER_OK && status != MUSTER_NOT_FOUND)
        return status;
    BIO *pem = BIO_new(BIO_s_mem());
    bool is_whole = pem != NULL && PEM_write_bio_X509_CRL(pem, list);
    for (int i = 0; is_whole && i < sk_X509_CRL_num(earlier); i++) {
        const X509_CRL *other = sk_X509_CRL_value(earlier, i);
        is_whole = is_own(signer, other) || PEM_write_bio_X509_CRL(pem, other);
    }
    struct replacement file = {.path = path, .mode = 0644};
    char *text = NULL;
    file.size = is_whole ? (size_t)BIO_get_mem_data(pem, &text) : 0;
    file.bytes = text;
    if (!is_whole)
        status = tls_library_error(error, path.text);
    else if (file.size > LIMIT_PEM_FILE_BYTES)
        status = error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                           "%s would pass the limit of %d bytes; move to a new authority",
                           path.text, LIMIT_PEM_FILE_BYTES);
    else
        status = file_replace(&file, 1, error);
    BIO_free(pem);
    sk_X509_CRL_pop_free(earlier, X509_CRL_free);
    return status;
}

muster_status revocation_pass_on(const struct signer *signer, const char *name, muster_error *error)
{
    X509_CRL *list;
    muster_status status = revocation_read(signer, &list, error);
    if (status == MUSTER_OK && list != NULL)
        status = write_list(signer, name, list, error);
    X509_CRL_free(list);
    return status;
}

/* Copies the list to each identity's directory. It goes on after a failure, so that one unwritable
 * directory cannot keep the list from the scheduler's. */
static muster_status copy_to_identities(const struct signer *signer, const X509_CRL *list,
                                        muster_error *error)
{
    DIR *listing = opendir(signer->directory);
    if (listing == NULL)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "read %s", signer->directory);
    muster_status status = MUSTER_OK;
    const struct dirent *entry;
    while ((entry = readdir(listing)) != NULL) {
        const struct path directory = path_join(signer->directory, entry->d_name);
        if (signer_check_name(entry->d_name, NULL) == MUSTER_OK &&
            access(path_join(directory.text, "tls.crt").text, F_OK) == 0 &&
            write_list(signer, entry->d_name, list, error) != MUSTER_OK)
            status = error_wrap(error, MUSTER_FAILED_PRECONDITION,
                                "it is revoked in ca/ca.crl, but a copy of that was not updated");
    }
    closedir(listing);
    return status;
}

static muster_status choose(const struct signer *signer, const char *name, bool keeps_current,
                            STACK_OF(X509) * to_revoke, muster_error *error)
{
    X509 *current = NULL;
    muster_status status = signer_read_current(signer, name, &current, error);
    if (status == MUSTER_OK || !keeps_current)
        status = signer_recall(signer, name, to_revoke, error);
    if (status == MUSTER_OK && current == NULL && sk_X509_num(to_revoke) == 0)
        status = error_set(error, MUSTER_NOT_FOUND,
                           "the authority in %s has issued nothing under the name \"%s\"",
                           signer->directory, name);
    for (int i = sk_X509_num(to_revoke) - 1; keeps_current && current != NULL && i >= 0; i--) {
        if (X509_cmp(sk_X509_value(to_revoke, i), current) == 0)
            X509_free(sk_X509_delete(to_revoke, i));
    }
    if (status == MUSTER_OK && !keeps_current && current != NULL) {
        if (sk_X509_push(to_revoke, current) > 0)
            return MUSTER_OK;
        status = error_no_memory(error);
    }
    X509_free(current);
    return status;
}

static int count_entries(X509_CRL *list)
{
    return list != NULL ? MAX(sk_X509_REVOKED_num(X509_CRL_get_REVOKED(list)), 0) : 0;
}

muster_status authority_revoke(const char *directory, const char *name, bool keeps_current,
                               int *count, muster_error *error)
{
    struct signer signer = {0};
    STACK_OF(X509) *to_revoke = sk_X509_new_null();
    X509_CRL *earlier = NULL;
    X509_CRL *list = NULL;
    muster_status status =
        to_revoke != NULL ? signer_check_name(name, error) : error_no_memory(error);
    if (status == MUSTER_OK)
        status = signer_open(directory, &signer, error);
    if (status == MUSTER_OK)
        status = choose(&signer, name, keeps_current, to_revoke, error);
    if (status == MUSTER_OK)
        status = revocation_read(&signer, &earlier, error);
    if (status == MUSTER_OK) {
        list = profile_revocation_list(&signer, earlier, to_revoke);
        status = list != NULL ? write_list(&signer, "ca", list, error)
                              : tls_library_error(error, "make the revocation list");
    }
    if (status == MUSTER_OK)
        status = copy_to_identities(&signer, list, error);
    *count = count_entries(list) - count_entries(earlier);
    X509_CRL_free(list);
    X509_CRL_free(earlier);
    pem_certificates_free(to_revoke);
    signer_fini(&signer);
    return status;
}
