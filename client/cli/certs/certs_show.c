#include "client/cli/certs/certs_show.h"

#include <dirent.h>
#include <openssl/err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/support/table.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/pki/pem.h"
#include "common/trust/credentials.h"

/* A certificate, with what lies beside it if it is in a TLS directory. */
struct inspection {
    STACK_OF(X509) * chain;
    X509 *leaf; /* Points into `chain`. */
    struct validity validity;
    bool is_unusable;
    muster_error status;
};

static bool exists(const char *directory, const char *name)
{
    return access(path_join(directory, name).text, F_OK) == 0;
}

static muster_status check_key(const char *directory, struct inspection *inspection)
{
    EVP_PKEY *key = NULL;
    muster_status status =
        pem_read_key(path_join(directory, "tls.key").text, &key, &inspection->status);
    if (status != MUSTER_OK)
        return status == MUSTER_NOT_FOUND ? MUSTER_OK : status;
    int i = 0;
    while (i < sk_X509_num(inspection->chain) &&
           !X509_check_private_key(sk_X509_value(inspection->chain, i), key))
        i++;
    if (i < sk_X509_num(inspection->chain))
        inspection->leaf = sk_X509_value(inspection->chain, i);
    else
        status =
            error_set(&inspection->status, MUSTER_INVALID_ARGUMENT, "tls.key does not match it");
    EVP_PKEY_free(key);
    ERR_clear_error();
    return status;
}

static muster_status check_revocation(const char *directory, struct inspection *inspection)
{
    STACK_OF(X509) *authorities = NULL;
    struct revocations revocations = {0};
    muster_status status = pem_read_certificates(path_join(directory, "ca.crt").text, &authorities,
                                                 &inspection->status);
    if (status == MUSTER_OK || status == MUSTER_NOT_FOUND)
        status = revocations_load(path_join(directory, "ca.crl").text, authorities, &revocations,
                                  &inspection->status);
    if (status == MUSTER_OK && revocations_has(&revocations, inspection->leaf))
        status = error_set(&inspection->status, MUSTER_UNAUTHENTICATED, "revoked");
    inspection->validity = validity_of_path(inspection->leaf, inspection->chain, authorities);
    revocations_fini(&revocations);
    pem_certificates_free(authorities);
    return status;
}

/* Checks whether the certificate can be used. `directory` may be NULL. */
static void check_usable(const char *directory, struct inspection *inspection)
{
    inspection->validity = validity_of(inspection->leaf);
    inspection->is_unusable =
        directory != NULL && (check_key(directory, inspection) != MUSTER_OK ||
                              check_revocation(directory, inspection) != MUSTER_OK);
    if (inspection->is_unusable)
        return;
    const struct validity validity = inspection->validity;
    inspection->is_unusable = !validity_is_current(&validity);
    error_set(&inspection->status, MUSTER_OK, "%s%s", validity_describe(&validity).text,
              !inspection->is_unusable && validity_is_ending(&validity) ? ": renew it" : "");
}

static struct identity_text name_of(const struct policy *policy, X509 *certificate)
{
    if (X509_check_ca(certificate) != 0 && !identity_is_stated(certificate))
        return (struct identity_text){"an authority"};
    const struct identity identity = policy_identify(policy, certificate);
    return identity_format(&identity);
}

static void print_field(const char *label, const char *value)
{
    struct path escaped;
    text_escape(escaped.text, sizeof escaped.text, value[0] != '\0' ? value : "-");
    printf("%-10s%s\n", label, escaped.text);
}

static void print_details(const char *path, const struct policy *policy,
                          const struct inspection *inspection)
{
    X509 *leaf = inspection->leaf;
    const struct validity validity = validity_of(leaf);
    struct certificate_name value;
    print_field("path", path);
    print_field("identity", name_of(policy, leaf).text);
    certificate_list_hosts(leaf, value.text, sizeof value.text);
    print_field("hosts", value.text);
    certificate_format_subject(X509_get_subject_name(leaf), &value);
    print_field("subject", value.text);
    certificate_format_subject(X509_get_issuer_name(leaf), &value);
    print_field("issuer", value.text);
    certificate_format_serial(leaf, &value);
    print_field("serial", value.text);
    const EVP_PKEY *key = X509_get0_pubkey(leaf);
    snprintf(value.text, sizeof value.text, "%s, %d bits",
             key != NULL ? EVP_PKEY_get0_type_name(key) : "unknown", EVP_PKEY_get_bits(key));
    print_field("key", value.text);
    const bool serves = X509_check_purpose(leaf, X509_PURPOSE_SSL_SERVER, 0) == 1;
    const bool calls = X509_check_purpose(leaf, X509_PURPOSE_SSL_CLIENT, 0) == 1;
    print_field("usage", serves ? (calls ? "serverAuth, clientAuth" : "serverAuth")
                                : (calls ? "clientAuth" : ""));
    print_field("since", validity_format_date(validity.start_s).text);
    print_field("status", inspection->status.message);
}

static bool read_chain(const char *path, struct inspection *out)
{
    *out = (struct inspection){.is_unusable = true};
    if (pem_read_certificates(path, &out->chain, &out->status) == MUSTER_OK)
        out->leaf = sk_X509_value(out->chain, 0);
    return out->leaf != NULL;
}

/* Returns false if anything that it shows is unusable. */
static bool show_one(const char *path, const struct policy *policy)
{
    struct stat about;
    struct inspection inspection;
    const bool is_directory = stat(path, &about) == 0 && S_ISDIR(about.st_mode);
    if (!read_chain(is_directory ? path_join(path, "tls.crt").text : path, &inspection)) {
        fprintf(stderr, "muster certs show: %s\n", inspection.status.message);
        return false;
    }
    bool is_usable = true;
    for (int i = 0; i < (is_directory ? 1 : sk_X509_num(inspection.chain)); i++) {
        inspection.leaf = sk_X509_value(inspection.chain, i);
        check_usable(is_directory ? path : NULL, &inspection);
        printf("%s", i > 0 ? "\n" : "");
        print_details(path, policy, &inspection);
        is_usable &= !inspection.is_unusable;
    }
    pem_certificates_free(inspection.chain);
    return is_usable;
}

static bool show_all(const char *parent, const struct policy *policy)
{
    struct dirent **entries;
    const int count = scandir(parent, &entries, NULL, versionsort);
    if (count < 0) {
        perror("muster certs show: list the directory");
        return false;
    }
    struct table table;
    bool is_usable = true;
    table_init(&table, (const char *const[]){"NAME", "IDENTITY", "STATUS", NULL});
    for (int i = 0; i < count; i++) {
        const struct path directory = path_join(parent, entries[i]->d_name);
        if (entries[i]->d_name[0] != '.' && exists(directory.text, "tls.crt")) {
            struct inspection inspection;
            if (read_chain(path_join(directory.text, "tls.crt").text, &inspection))
                check_usable(directory.text, &inspection);
            table_add(&table, "%s", entries[i]->d_name);
            table_add(&table, "%s",
                      inspection.leaf != NULL ? name_of(policy, inspection.leaf).text : "");
            table_add(&table, "%s", inspection.status.message);
            is_usable &= !inspection.is_unusable;
            pem_certificates_free(inspection.chain);
        }
        free(entries[i]);
    }
    free(entries);
    table_print(&table);
    return is_usable;
}

int command_certs_show(int argc, char **argv)
{
    const char *policy_path = NULL;
    const struct flag flags[] = {
        {"policy", "FILE", "show the identity that this policy gives", &policy_path}};
    struct command_line line = {
        .command = "muster certs show",
        .arguments = "PATH [--policy FILE]",
        .summary =
            "Shows a certificate file, a TLS directory, or all that lies beside an authority.\n"
            "It exits with 1 if any is expired, revoked or broken.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .least_operands = 1,
        .most_operands = 1,
    };
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;
    struct policy *policy = NULL;
    muster_error error;
    if (policy_path != NULL && policy_load(policy_path, &policy, &error) != MUSTER_OK) {
        fprintf(stderr, "%s: %s\n", line.command, error.message);
        return EXIT_FAILURE;
    }
    const char *path = line.operands[0];
    const bool is_usable = (exists(path, "ca/tls.crt") ? show_all : show_one)(path, policy);
    policy_free(policy);
    return is_usable ? EXIT_SUCCESS : EXIT_FAILURE;
}
