#include "certs/signer.h"

#include <dirent.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/tls.h"
#include "common/pki/pem.h"

enum {
    NAME_BYTES = 64,
    LEAST_SECURITY_BITS = 112,
    LOCK_MS = 30000
};

static muster_status lock(struct signer *signer, const char *path, muster_error *error)
{
    const int64_t deadline_ms = clock_now_ms() + LOCK_MS;
    /* NFS gives an exclusive lock only to a file that is open for writing. */
    signer->lock = fopen(path, "r+e");
    if (signer->lock == NULL)
        signer->lock = fopen(path, "re");
    const int failure = signer->lock != NULL ? file_lock(fileno(signer->lock), deadline_ms) : 0;
    if (failure == EBADF)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "on this file system, %s must be writable in order to be locked", path);
    if (failure == EWOULDBLOCK)
        return error_set(error, MUSTER_UNAVAILABLE, "another command has held %s for %s", path,
                         text_duration(LOCK_MS).text);
    /* Any other failure means a file system without locks, which is no reason to refuse. */
    return MUSTER_OK;
}

muster_status signer_open(const char *directory, struct signer *out, muster_error *error)
{
    const struct path certificate_path = path_join(directory, "ca/tls.crt");
    const struct path key_path = path_join(directory, "ca/tls.key");
    STACK_OF(X509) *certificates = NULL;
    *out = (struct signer){directory};
    muster_status status = pem_read_certificates(certificate_path.text, &certificates, error);
    if (status == MUSTER_NOT_FOUND)
        error_append(error, "; `muster certs init` makes an authority");
    if (status == MUSTER_OK) {
        out->certificate = sk_X509_shift(certificates);
        status = pem_read_key(key_path.text, &out->key, error);
    }
    if (status == MUSTER_OK && !X509_check_private_key(out->certificate, out->key))
        status = error_set(error, MUSTER_FAILED_PRECONDITION,
                           "the key in %s does not match the certificate in %s", key_path.text,
                           certificate_path.text);
    pem_certificates_free(certificates);
    return status == MUSTER_OK ? lock(out, key_path.text, error) : status;
}

void signer_fini(struct signer *signer)
{
    if (signer->lock != NULL)
        fclose(signer->lock);
    X509_free(signer->certificate);
    EVP_PKEY_free(signer->key);
}

bool signer_has_signed(const struct signer *signer, X509 *certificate)
{
    const bool has_signed = X509_verify(certificate, signer->key) == 1;
    ERR_clear_error();
    return has_signed;
}

static struct path record_path(const struct signer *signer, const char *name)
{
    return path_join(path_join(signer->directory, "ca/issued").text, name);
}

muster_status signer_record(const struct signer *signer, const char *name, X509 *certificate,
                            muster_error *error)
{
    const struct path directory = record_path(signer, name);
    struct certificate_name file;
    certificate_format_serial(certificate, &file);
    text_append(file.text, sizeof file.text, ".crt");
    BIO *pem = BIO_new(BIO_s_mem());
    muster_status status = pem != NULL && PEM_write_bio_X509(pem, certificate)
                               ? file_make_directories(directory.text, 0777, error)
                               : tls_library_error(error, "record the certificate");
    if (status == MUSTER_OK) {
        char *text;
        const size_t size = (size_t)BIO_get_mem_data(pem, &text);
        status = file_create(path_join(directory.text, file.text).text, 0644, text, size, error);
    }
    BIO_free(pem);
    return status;
}

static muster_status read_first(const char *path, X509 **out, muster_error *error)
{
    STACK_OF(X509) *certificates = NULL;
    const muster_status status = pem_read_certificates(path, &certificates, error);
    *out = status == MUSTER_OK ? sk_X509_shift(certificates) : NULL;
    pem_certificates_free(certificates);
    return status;
}

muster_status signer_recall(const struct signer *signer, const char *name, STACK_OF(X509) * to,
                            muster_error *error)
{
    const struct path directory = record_path(signer, name);
    DIR *listing = opendir(directory.text);
    if (listing == NULL)
        return errno == ENOENT ? MUSTER_OK
                               : error_system(error, MUSTER_FAILED_PRECONDITION, errno, "read %s",
                                              directory.text);
    muster_status status = MUSTER_OK;
    const struct dirent *entry;
    while (status == MUSTER_OK && (entry = readdir(listing)) != NULL) {
        X509 *certificate;
        if (entry->d_name[0] == '.')
            continue;
        status = read_first(path_join(directory.text, entry->d_name).text, &certificate, error);
        if (status == MUSTER_OK && sk_X509_push(to, certificate) <= 0) {
            X509_free(certificate);
            status = error_no_memory(error);
        }
    }
    closedir(listing);
    return status;
}

muster_status signer_recall_all(const struct signer *signer, STACK_OF(X509) * *out,
                                muster_error *error)
{
    *out = sk_X509_new_null();
    DIR *listing = opendir(record_path(signer, ".").text);
    if (listing == NULL)
        return errno == ENOENT ? MUSTER_OK
                               : error_system(error, MUSTER_FAILED_PRECONDITION, errno, "read %s",
                                              record_path(signer, ".").text);
    muster_status status = *out != NULL ? MUSTER_OK : error_no_memory(error);
    const struct dirent *entry;
    while (status == MUSTER_OK && (entry = readdir(listing)) != NULL) {
        if (entry->d_name[0] != '.')
            status = signer_recall(signer, entry->d_name, *out, error);
    }
    closedir(listing);
    return status;
}

muster_status signer_read_current(const struct signer *signer, const char *name, X509 **out,
                                  muster_error *error)
{
    const struct path path = path_join(path_join(signer->directory, name).text, "tls.crt");
    const muster_status status = read_first(path.text, out, error);
    if (status != MUSTER_OK || signer_has_signed(signer, *out))
        return status;
    X509_free(*out);
    *out = NULL;
    return error_set(error, MUSTER_FAILED_PRECONDITION,
                     "the certificate in %s is from another authority than that in %s", path.text,
                     path_join(signer->directory, "ca").text);
}

muster_status signer_check_name(const char *name, muster_error *error)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@";
    const size_t length = strspn(name, allowed);
    if (name[length] != '\0' || length == 0 || length > NAME_BYTES || name[0] == '.' ||
        strcmp(name, "ca") == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the name is \"%.80s\": expected 1 to %d letters, digits and ._-@, not "
                         "starting with a dot, and not \"ca\"",
                         name, NAME_BYTES);
    return MUSTER_OK;
}

muster_status signer_read_request(const char *path, EVP_PKEY **out, muster_error *error)
{
    X509_REQ *request;
    muster_status status = pem_read_request(path, &request, error);
    if (status != MUSTER_OK)
        return status;
    *out = X509_REQ_get_pubkey(request);
    if (*out == NULL || X509_REQ_verify(request, *out) != 1)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "the request in %s is not signed by its own key", path);
    else if (EVP_PKEY_get_security_bits(*out) < LEAST_SECURITY_BITS)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "the key in %s is too weak; use P-256 or RSA-2048", path);
    X509_REQ_free(request);
    return status;
}
