#include "common/net/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/base/text.h"

/* Copies the lines that are not blank, trimmed. Files that were joined may each bring a BOM. */
static bool write_tidied(BIO *to, char *text)
{
    char *rest;
    for (char *line = strtok_r(text, "\r\n", &rest); line != NULL;
         line = strtok_r(NULL, "\r\n", &rest)) {
        text_trim(line, strlen(line) + 1, line);
        if (line[0] != '\0' && (BIO_puts(to, line) <= 0 || BIO_puts(to, "\n") <= 0))
            return false;
    }
    return true;
}

static muster_status open_pem(const char *path, BIO **out, muster_error *error)
{
    struct buffer contents = {0};
    muster_status status = file_read(path, LIMIT_PEM_FILE_BYTES, &contents, error);
    if (status == MUSTER_OK && memchr(contents.memory, '\0', contents.end) != NULL)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "%s is not PEM text; if it is DER or UTF-16, convert it", path);
    if (status == MUSTER_OK) {
        *out = BIO_new(BIO_s_mem());
        if (*out == NULL || !write_tidied(*out, (char *)contents.memory)) {
            BIO_free(*out);
            status = error_no_memory(error);
        }
    }
    if (contents.memory != NULL)
        OPENSSL_cleanse(contents.memory, contents.end);
    buffer_fini(&contents);
    ERR_clear_error();
    return status;
}

static int refuse_password(char *password UNUSED, int size UNUSED, int writing UNUSED,
                           void *context UNUSED)
{
    return -1;
}

muster_status pem_read_certificates(const char *path, STACK_OF(X509) * *out, muster_error *error)
{
    BIO *pem;
    muster_status status = open_pem(path, &pem, error);
    if (status != MUSTER_OK)
        return status;

    STACK_OF(X509) *certificates = sk_X509_new_null();
    X509 *certificate;
    while ((certificate = PEM_read_bio_X509(pem, NULL, refuse_password, NULL)) != NULL) {
        if (certificates == NULL || sk_X509_push(certificates, certificate) <= 0) {
            X509_free(certificate);
            break;
        }
    }
    const int count = MAX(sk_X509_num(certificates), 0);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "certificate %d in %s is damaged",
                           count + 1, path);
    else if (count == 0)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "%s holds no PEM certificate", path);
    ERR_clear_error();
    BIO_free(pem);
    if (status == MUSTER_OK)
        *out = certificates;
    else
        pem_certificates_free(certificates);
    return status;
}

void pem_certificates_free(STACK_OF(X509) * certificates)
{
    sk_X509_pop_free(certificates, X509_free);
}

muster_status pem_read_key(const char *path, EVP_PKEY **out, muster_error *error)
{
    BIO *pem;
    const muster_status status = open_pem(path, &pem, error);
    if (status != MUSTER_OK)
        return status;

    char *text;
    const size_t size = (size_t)BIO_get_mem_data(pem, &text);
    const bool is_encrypted =
        size > 0 && memmem(text, size, "ENCRYPTED", strlen("ENCRYPTED")) != NULL;
    *out = PEM_read_bio_PrivateKey(pem, NULL, refuse_password, NULL);
    ERR_clear_error();
    BIO_free(pem);
    if (*out == NULL && is_encrypted)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the key in %s is encrypted; remove its passphrase with `openssl pkey`",
                         path);
    if (*out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s holds no readable PEM private key",
                         path);
    return MUSTER_OK;
}

muster_status pem_read_request(const char *path, X509_REQ **out, muster_error *error)
{
    BIO *pem;
    const muster_status status = open_pem(path, &pem, error);
    if (status != MUSTER_OK)
        return status;

    *out = PEM_read_bio_X509_REQ(pem, NULL, refuse_password, NULL);
    ERR_clear_error();
    BIO_free(pem);
    if (*out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s holds no readable PEM certificate request", path);
    return MUSTER_OK;
}
