#include "client/cli/certs/certs_secret.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "certs/signer.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/pki/pem.h"
#include "common/trust/credentials.h"

/* Kubernetes's own limits. */
enum {
    SECRET_NAME_BYTES = 253,
    NAMESPACE_BYTES = 63,
    SECRET_DATA_BYTES = 1 * MIB
};

/* The contents of a Secret. The files are parsed and written anew, so nothing else in them can
 * reach the cluster: a bundle that was joined by hand may carry the authority's key. */
struct secret {
    const char *name;
    const char *namespace; /* May be NULL. */
    STACK_OF(X509) * chain;
    EVP_PKEY *key;
    STACK_OF(X509) * authorities;
    STACK_OF(X509_CRL) * lists; /* NULL if there is no ca.crl. */
};

/* Whether the name is a DNS label of RFC 1123, or, with `allows_dots`, several joined by dots. */
static bool is_kubernetes_name(const char *name, size_t limit_bytes, bool allows_dots)
{
    for (const char *label = name;; label++) {
        const size_t length = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-");
        if (length == 0 || label[0] == '-' || label[length - 1] == '-')
            return false;
        label += length;
        if (*label != '.' || !allows_dots)
            return *label == '\0' && strlen(name) <= limit_bytes;
    }
}

static muster_status check_names(const struct secret *secret, bool is_name_given,
                                 muster_error *error)
{
    if (!is_kubernetes_name(secret->name, SECRET_NAME_BYTES, true))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s \"%.80s\": Kubernetes takes 1 to %d lower-case letters, digits, "
                         "dashes and dots, with a letter or digit at each end and around each dot",
                         is_name_given ? "--name is" : "give --name, as the Secret cannot be",
                         secret->name, SECRET_NAME_BYTES);
    if (secret->namespace != NULL && !is_kubernetes_name(secret->namespace, NAMESPACE_BYTES, false))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--namespace is \"%.80s\": Kubernetes takes 1 to %d lower-case letters, "
                         "digits and dashes, with a letter or digit at each end",
                         secret->namespace, NAMESPACE_BYTES);
    return MUSTER_OK;
}

static muster_status read_files(const char *directory, struct secret *secret, muster_error *error)
{
    const struct path lists = path_join(directory, "ca.crl");
    muster_status status =
        pem_read_certificates(path_join(directory, "tls.crt").text, &secret->chain, error);
    if (status == MUSTER_OK)
        status = pem_read_key(path_join(directory, "tls.key").text, &secret->key, error);
    if (status == MUSTER_OK)
        status =
            pem_read_certificates(path_join(directory, "ca.crt").text, &secret->authorities, error);
    if (status != MUSTER_OK)
        return status;
    status = pem_read_revocation_lists(lists.text, &secret->lists, error);
    return status == MUSTER_NOT_FOUND ? MUSTER_OK : status;
}

static X509 *find_holder(STACK_OF(X509) * certificates, EVP_PKEY *key)
{
    X509 *holder = NULL;
    for (int i = 0; holder == NULL && i < sk_X509_num(certificates); i++) {
        if (X509_check_private_key(sk_X509_value(certificates, i), key))
            holder = sk_X509_value(certificates, i);
    }
    ERR_clear_error();
    return holder;
}

/* Refuses here what a pod would refuse later, where the reason is harder to find. */
static muster_status check_files(const char *directory, const struct secret *secret,
                                 muster_error *error)
{
    X509 *leaf = find_holder(secret->chain, secret->key);
    if (find_holder(secret->authorities, secret->key) != NULL ||
        (leaf != NULL && X509_check_ca(leaf) != 0))
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "%s is an authority's key, which must stay off the cluster",
                         path_join(directory, "tls.key").text);

    struct credentials_source source = {.side = TLS_CLIENT, .daemon = IDENTITY_SCHEDULER};
    if (leaf != NULL && X509_check_purpose(leaf, X509_PURPOSE_SSL_CLIENT, 0) != 1)
        source.side = TLS_SERVER;
    if (leaf != NULL && identity_of_certificate(leaf).kind == IDENTITY_SERVER)
        source.daemon = IDENTITY_SERVER;
    if (!TEXT_COPY(source.directory, directory))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "DIR/NAME is longer than %d bytes",
                         LIMIT_PATH_BYTES);
    struct credentials *credentials = NULL;
    muster_status status = credentials_load(&source, &credentials, error);
    if (status == MUSTER_OK && revocations_has(&credentials->revocations, credentials->leaf))
        status = credentials_check_life(credentials, error);
    credentials_release(credentials);
    return status;
}

/* Writes a certificate, and keeps the trusted and rejected uses of a "TRUSTED CERTIFICATE". */
static bool write_certificate(BIO *to, X509 *certificate)
{
    return X509_get0_trust_objects(certificate) != NULL ||
                   X509_get0_reject_objects(certificate) != NULL
               ? PEM_write_bio_X509_AUX(to, certificate)
               : PEM_write_bio_X509(to, certificate);
}

static bool write_certificates(BIO *to, STACK_OF(X509) * certificates, X509 *first)
{
    bool is_whole = first == NULL || write_certificate(to, first);
    for (int i = 0; is_whole && i < sk_X509_num(certificates); i++) {
        X509 *certificate = sk_X509_value(certificates, i);
        is_whole = certificate == first || write_certificate(to, certificate);
    }
    return is_whole;
}

/* Moves what `pem` holds into the manifest, in base64. */
static bool add_entry(BIO *manifest, const char *name, BIO *pem, size_t *data_bytes)
{
    uint8_t group[48];
    uint8_t encoded[sizeof group / 3 * 4 + 1];
    bool is_whole = BIO_printf(manifest, "  %s: ", name) > 0;
    for (int size; is_whole && (size = BIO_read(pem, group, sizeof group)) > 0;) {
        is_whole = BIO_write(manifest, encoded, EVP_EncodeBlock(encoded, group, size)) > 0;
        *data_bytes += (size_t)size;
    }
    return is_whole && BIO_puts(manifest, "\n") > 0;
}

static bool add_data(BIO *manifest, const struct secret *secret, size_t *data_bytes)
{
    BIO *pem = BIO_new(BIO_s_secmem());
    bool is_whole =
        pem != NULL &&
        write_certificates(pem, secret->chain, find_holder(secret->chain, secret->key)) &&
        add_entry(manifest, "tls.crt", pem, data_bytes) &&
        PEM_write_bio_PrivateKey(pem, secret->key, NULL, NULL, 0, NULL, NULL) &&
        add_entry(manifest, "tls.key", pem, data_bytes) &&
        write_certificates(pem, secret->authorities, NULL) &&
        add_entry(manifest, "ca.crt", pem, data_bytes);
    for (int i = 0; is_whole && i < sk_X509_CRL_num(secret->lists); i++)
        is_whole = PEM_write_bio_X509_CRL(pem, sk_X509_CRL_value(secret->lists, i));
    is_whole =
        is_whole && (secret->lists == NULL || add_entry(manifest, "ca.crl", pem, data_bytes));
    BIO_free(pem);
    return is_whole;
}

/* Writes the manifest's header. The names are quoted, since YAML reads `123` as a number and `no`
 * as a boolean. The leading "---" lets several Secrets be sent down one pipe. */
static bool add_header(BIO *manifest, const struct secret *secret)
{
    return BIO_printf(manifest, "---\napiVersion: v1\nkind: Secret\nmetadata:\n  name: \"%s\"\n",
                      secret->name) > 0 &&
           (secret->namespace == NULL ||
            BIO_printf(manifest, "  namespace: \"%s\"\n", secret->namespace) > 0) &&
           BIO_puts(manifest, "type: kubernetes.io/tls\ndata:\n") > 0;
}

/* Prints the whole manifest or nothing, since `kubectl apply` would accept half of one. */
static muster_status print_secret(const struct secret *secret, muster_error *error)
{
    BIO *manifest = BIO_new(BIO_s_secmem());
    size_t data_bytes = 0;
    muster_status status = MUSTER_OK;
    if (manifest == NULL || !add_header(manifest, secret) ||
        !add_data(manifest, secret, &data_bytes)) {
        status = tls_library_error(error, "write the Secret");
    } else if (data_bytes > SECRET_DATA_BYTES) {
        status = error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                           "the files come to %zu bytes, and a Secret holds at most %d", data_bytes,
                           SECRET_DATA_BYTES);
    } else {
        char *text;
        const size_t size = (size_t)BIO_get_mem_data(manifest, &text);
        const int failure = file_write_all(STDOUT_FILENO, text, size);
        if (failure != 0)
            status = error_system(error, MUSTER_DATA_LOSS, failure, "write to standard output");
    }
    BIO_free(manifest);
    return status;
}

static muster_status export_directory(const char *directory, struct secret *secret,
                                      muster_error *error)
{
    muster_status status = read_files(directory, secret, error);
    if (status == MUSTER_OK)
        status = check_files(directory, secret, error);
    if (status == MUSTER_OK)
        status = print_secret(secret, error);
    pem_certificates_free(secret->chain);
    EVP_PKEY_free(secret->key);
    pem_certificates_free(secret->authorities);
    sk_X509_CRL_pop_free(secret->lists, X509_CRL_free);
    return status;
}

static muster_status check_operands(const char *parent, const char *name, muster_error *error)
{
    if (parent[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "DIR is empty");
    if (strcmp(name, "ca") == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "DIR/ca has the authority's key, which must stay off the cluster; every "
                         "other Secret has its certificate as ca.crt");
    return signer_check_name(name, error);
}

int command_certs_secret(int argc, char **argv)
{
    struct secret secret = {0};
    const struct flag flags[] = {
        {"name", "SECRET", "the Secret's name (default muster-NAME)", &secret.name},
        {"namespace", "NS", "its namespace (default: the one that kubectl uses)",
         &secret.namespace},
    };
    struct command_line line = {
        .command = "muster certs secret",
        .arguments = "DIR NAME [--name SECRET] [--namespace NS]",
        .summary =
            "Prints DIR/NAME as a Kubernetes Secret, for `kubectl apply -f -`. It has tls.crt,\n"
            "tls.key, ca.crt, and ca.crl if there is one.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .least_operands = 2,
        .most_operands = 2,
    };
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    const bool is_name_given = secret.name != NULL;
    char default_name[SECRET_NAME_BYTES + 1] = "muster-";
    text_append(default_name, sizeof default_name, "%s", line.operands[1]);
    if (!is_name_given)
        secret.name = default_name;
    muster_error error;
    if (check_operands(line.operands[0], line.operands[1], &error) != MUSTER_OK ||
        check_names(&secret, is_name_given, &error) != MUSTER_OK)
        return flags_refuse(&line, &error);
    if (export_directory(path_join(line.operands[0], line.operands[1]).text, &secret, &error) ==
        MUSTER_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", line.command, error.message);
    return EXIT_FAILURE;
}
