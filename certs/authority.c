#include "certs/authority.h"

#include <errno.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "certs/profile.h"
#include "certs/revocation.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/tls.h"

/* The files of one identity's directory. A field that is NULL is not written. */
struct bundle {
    EVP_PKEY *key;
    X509 *certificate;
    X509 *authority;
    X509_REQ *request;
};

static const char *const bundle_files[] = {"tls.key", "tls.crt", "ca.crt", "tls.csr"};

/* Returns 1 if it printed the file, 0 on failure, and -1 if the bundle has no such file. */
static int print_file(const struct bundle *bundle, size_t index, BIO *to)
{
    if (index == 0)
        return bundle->key != NULL
                   ? PEM_write_bio_PrivateKey(to, bundle->key, NULL, NULL, 0, NULL, NULL)
                   : -1;
    if (index == 3)
        return bundle->request != NULL ? PEM_write_bio_X509_REQ(to, bundle->request) : -1;
    const X509 *certificate = index == 1 ? bundle->certificate : bundle->authority;
    return certificate != NULL ? PEM_write_bio_X509(to, certificate) : -1;
}

static muster_status make_directory(const char *path, bool is_temporary, muster_error *error)
{
    if (!is_temporary)
        return file_make_directories(path, 0777, error);
    return mkdir(path, 0700) == 0
               ? MUSTER_OK
               : error_system(error, MUSTER_FAILED_PRECONDITION, errno, "create %s", path);
}

/* Writes all of the files, or none. */
static muster_status write_bundle(const char *parent, const char *name, const struct bundle *bundle,
                                  bool is_temporary, muster_error *error)
{
    const struct path directory = path_join(parent, name);
    bool is_written[COUNT_OF(bundle_files)] = {false};
    muster_status status = make_directory(directory.text, is_temporary, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(bundle_files); i++) {
        BIO *pem = BIO_new(BIO_s_secmem());
        const int printed = pem != NULL ? print_file(bundle, i, pem) : 0;
        if (printed == 0)
            status = tls_library_error(error, bundle_files[i]);
        if (printed > 0) {
            char *text;
            const size_t size = (size_t)BIO_get_mem_data(pem, &text);
            status = (is_temporary ? file_create_temporary
                                   : file_create)(path_join(directory.text, bundle_files[i]).text,
                                                  i == 0 ? 0600 : 0644, text, size, error);
            is_written[i] = status == MUSTER_OK;
        }
        BIO_free(pem);
    }
    for (size_t i = 0; status != MUSTER_OK && i < COUNT_OF(bundle_files); i++) {
        if (is_written[i])
            unlink(path_join(directory.text, bundle_files[i]).text);
    }
    return status;
}

static muster_status check_free(const char *parent, const char *name, const struct bundle *bundle,
                                muster_error *error)
{
    const void *const parts[] = {bundle->key, bundle->certificate, bundle->authority,
                                 bundle->request};
    const struct path directory = path_join(parent, name);
    for (size_t i = 0; i < COUNT_OF(bundle_files); i++) {
        const struct path path = path_join(directory.text, bundle_files[i]);
        struct stat about;
        if (parts[i] != NULL && lstat(path.text, &about) == 0)
            return error_set(error, MUSTER_ALREADY_EXISTS,
                             "%s exists, and nothing is overwritten; choose another name, or see "
                             "`muster certs renew`",
                             path.text);
    }
    return MUSTER_OK;
}

static muster_status check_hosts(const char *const *hosts, size_t count, muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        const char *host = strncmp(hosts[i], "*.", 2) == 0 ? hosts[i] + 2 : hosts[i];
        struct address address;
        if (address_parse(host, ADDRESS_DIAL, &address, NULL) != MUSTER_OK ||
            strcmp(address.host, host) != 0)
            return error_set(
                error, MUSTER_INVALID_ARGUMENT,
                "--host is \"%.160s\": expected one host name or IP address, without a port",
                hosts[i]);
    }
    return MUSTER_OK;
}

static muster_status issue(const struct signer *signer, const struct issuance *issuance,
                           muster_error *error)
{
    EVP_PKEY *key = issuance->request_path == NULL ? certificate_key_new() : NULL;
    muster_status status = issuance->request_path != NULL
                               ? signer_read_request(issuance->request_path, &key, error)
                               : MUSTER_OK;
    if (status == MUSTER_OK && issuance->request_path != NULL)
        status = revocation_check_key(signer, key, NULL, error);
    const struct bundle bundle = {
        .key = issuance->request_path == NULL ? key : NULL,
        .certificate =
            status == MUSTER_OK && key != NULL ? profile_leaf(signer, issuance, key) : NULL,
        .authority = signer->certificate,
    };
    if (status == MUSTER_OK && bundle.certificate == NULL)
        status = tls_library_error(error, "make the certificate");
    if (status == MUSTER_OK)
        status = check_free(signer->directory, issuance->name, &bundle, error);
    if (status == MUSTER_OK && !signer->is_temporary)
        status = signer_record(signer, issuance->name, bundle.certificate, error);
    if (status == MUSTER_OK)
        status =
            write_bundle(signer->directory, issuance->name, &bundle, signer->is_temporary, error);
    X509_free(bundle.certificate);
    EVP_PKEY_free(key);
    return status;
}

static muster_status check_unused(const char *directory, const char *name, muster_error *error)
{
    const struct path path = path_join(directory, name);
    for (size_t i = 0; i < COUNT_OF(bundle_files); i++) {
        struct stat about;
        if (lstat(path_join(path.text, bundle_files[i]).text, &about) == 0)
            return error_set(error, MUSTER_ALREADY_EXISTS,
                             "%s already exists, and is never overwritten; `muster certs issue` "
                             "adds an identity",
                             path.text);
    }
    return MUSTER_OK;
}

static muster_status create(const char *directory, const char *const *hosts, size_t host_count,
                            int days, bool is_temporary, muster_error *error)
{
    muster_status status = check_hosts(hosts, host_count, error);
    if (status == MUSTER_OK)
        status = check_unused(directory, "ca", error);
    for (enum identity_kind kind = 0; status == MUSTER_OK && kind <= IDENTITY_NODE; kind++)
        status = check_unused(directory, identity_kind_names[kind], error);
    if (status != MUSTER_OK)
        return status;

    struct signer signer = {
        .directory = directory, .key = certificate_key_new(), .is_temporary = is_temporary};
    signer.certificate = signer.key != NULL ? profile_authority(signer.key) : NULL;
    status = signer.certificate != NULL
                 ? write_bundle(directory, "ca",
                                &(struct bundle){.key = signer.key,
                                                 .certificate = signer.certificate,
                                                 .authority = signer.certificate},
                                is_temporary, error)
                 : tls_library_error(error, "make the authority");
    for (enum identity_kind kind = 0; status == MUSTER_OK && kind <= IDENTITY_NODE; kind++) {
        const struct issuance issuance = {
            .name = identity_kind_names[kind],
            .kind = kind,
            .hosts = hosts,
            .host_count = kind == IDENTITY_SCHEDULER || kind == IDENTITY_SERVER ? host_count : 0,
            .days = days,
        };
        status = issue(&signer, &issuance, error);
    }
    signer_fini(&signer);
    return status;
}

muster_status authority_create(const char *directory, const char *const *hosts, size_t host_count,
                               int days, muster_error *error)
{
    return create(directory, hosts, host_count, days, false, error);
}

muster_status authority_init(const char *directory, const char *const *hosts, size_t host_count,
                             int days, muster_error *error)
{
    return create(directory, hosts, host_count, days, true, error);
}

muster_status authority_issue(const char *directory, const struct issuance *issuance,
                              muster_error *error)
{
    struct signer signer = {0};
    muster_status status = signer_check_name(issuance->name, error);
    if (status == MUSTER_OK)
        status = check_hosts(issuance->hosts, issuance->host_count, error);
    if (status == MUSTER_OK && issuance->job != NULL)
        status = text_check_name("--job", issuance->job, LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK)
        status = signer_open(directory, &signer, error);
    if (status == MUSTER_OK)
        status = issue(&signer, issuance, error);
    if (status == MUSTER_OK)
        status = revocation_pass_on(&signer, issuance->name, error);
    signer_fini(&signer);
    return status;
}

muster_status authority_request(const char *directory, const char *name, muster_error *error)
{
    muster_status status = signer_check_name(name, error);
    if (status != MUSTER_OK)
        return status;
    struct bundle bundle = {.key = certificate_key_new()};
    bundle.request = bundle.key != NULL ? profile_request(name, bundle.key) : NULL;
    status = bundle.request != NULL ? check_free(directory, name, &bundle, error)
                                    : tls_library_error(error, "make the request");
    if (status == MUSTER_OK)
        status = write_bundle(directory, name, &bundle, false, error);
    X509_REQ_free(bundle.request);
    EVP_PKEY_free(bundle.key);
    return status;
}
