#include "common/pki/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/base/text.h"

static bool write_line(BIO *to, const char *line, size_t size)
{
    return size == 0 || (BIO_write(to, line, (int)size) > 0 && BIO_puts(to, "\n") > 0);
}

/* Copies the lines that are not blank, trimmed. The text may be several files joined together, so a
 * BOM may appear on any line, and an END line may run straight into the next BEGIN. */
static bool write_tidied(BIO *to, char *text)
{
    static const char end[] = "-----END ";
    static const char dashes[] = "-----";
    char *rest;
    for (char *line = strtok_r(text, "\r\n", &rest); line != NULL;
         line = strtok_r(NULL, "\r\n", &rest)) {
        text_trim(line, strlen(line) + 1, line);
        char *seam =
            strncmp(line, end, strlen(end)) == 0 ? strstr(line + strlen(end), dashes) : NULL;
        if (seam != NULL) {
            seam += strlen(dashes);
            if (!write_line(to, line, (size_t)(seam - line)))
                return false;
            text_trim(line, strlen(seam) + 1, seam);
        }
        if (!write_line(to, line, strlen(line)))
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
    while ((certificate = PEM_read_bio_X509_AUX(pem, NULL, refuse_password, NULL)) != NULL) {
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

static X509_CRL *read_der_list(const char *path)
{
    struct buffer contents = {0};
    X509_CRL *list = NULL;
    if (file_read(path, LIMIT_PEM_FILE_BYTES, &contents, NULL) == MUSTER_OK) {
        const uint8_t *at = buffer_data(&contents);
        list = d2i_X509_CRL(NULL, &at, (long)buffer_size(&contents));
        /* Refuse trailing bytes, so that a second list is not silently ignored. */
        if (at != buffer_data(&contents) + buffer_size(&contents)) {
            X509_CRL_free(list);
            list = NULL;
        }
    }
    buffer_fini(&contents);
    return list;
}

static bool keep_list(STACK_OF(X509_CRL) * lists, X509_CRL *list)
{
    if (list != NULL && sk_X509_CRL_push(lists, list) > 0)
        return true;
    X509_CRL_free(list);
    return false;
}

muster_status pem_read_revocation_lists(const char *path, STACK_OF(X509_CRL) * *out,
                                        muster_error *error)
{
    STACK_OF(X509_CRL) *lists = sk_X509_CRL_new_null();
    BIO *pem = NULL;
    muster_status status = lists != NULL ? open_pem(path, &pem, error) : error_no_memory(error);
    if (status == MUSTER_INVALID_ARGUMENT && keep_list(lists, read_der_list(path))) {
        status = MUSTER_OK;
    } else if (status == MUSTER_INVALID_ARGUMENT) {
        error_set(error, status, "%s is neither PEM text nor one revocation list in DER", path);
    } else if (status == MUSTER_OK) {
        while (keep_list(lists, PEM_read_bio_X509_CRL(pem, NULL, refuse_password, NULL)))
            continue;
        if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
            status = error_set(error, MUSTER_INVALID_ARGUMENT, "list %d in %s is damaged",
                               sk_X509_CRL_num(lists) + 1, path);
        else if (sk_X509_CRL_num(lists) == 0)
            status = error_set(error, MUSTER_INVALID_ARGUMENT, "%s holds no revocation list", path);
        BIO_free(pem);
    }
    ERR_clear_error();
    if (status == MUSTER_OK)
        *out = lists;
    else
        sk_X509_CRL_pop_free(lists, X509_CRL_free);
    return status;
}
