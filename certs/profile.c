#include "certs/profile.h"

#include <openssl/x509v3.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/pki/certificate.h"

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    const bool is_added = extension != NULL && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return is_added;
}

static X509 *keep_if(bool is_whole, X509 *certificate)
{
    if (is_whole)
        return certificate;
    X509_free(certificate);
    return NULL;
}

X509 *profile_authority(EVP_PKEY *key)
{
    /* Each authority gets a unique name, so that errors can tell one from another. */
    char name[32] = "Muster CA ";
    X509 *ca =
        random_hex(name + strlen(name), 8) ? certificate_new(name, key, AUTHORITY_DAYS) : NULL;
    return keep_if(ca != NULL &&
                       add_extension(ca, ca, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
                       add_extension(ca, ca, NID_key_usage, "critical,keyCertSign,cRLSign") &&
                       add_extension(ca, ca, NID_subject_key_identifier, "hash") &&
                       X509_sign(ca, key, EVP_sha256()) > 0,
                   ca);
}

/* Names are added one at a time with their type, so that a comma in a user's text cannot add a
 * name. */
static bool add_name(GENERAL_NAMES *names, int type, const char *value)
{
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, type, value, 0);
    if (name != NULL && sk_GENERAL_NAME_push(names, name) > 0)
        return true;
    GENERAL_NAME_free(name);
    return false;
}

static bool add_host(GENERAL_NAMES *names, const char *host)
{
    return add_name(names, address_is_numeric(host) ? GEN_IPADD : GEN_DNS, host);
}

static bool is_daemon(const struct issuance *issuance)
{
    return issuance->kind == IDENTITY_SCHEDULER || issuance->kind == IDENTITY_SERVER;
}

static bool add_names(X509 *certificate, const struct issuance *issuance)
{
    static const char *const loopback[] = {"localhost", "127.0.0.1", "::1"};
    struct identity identity = {.kind = issuance->kind};
    TEXT_COPY(identity.name, issuance->name);
    TEXT_COPY(identity.job, issuance->job != NULL ? issuance->job : "");

    GENERAL_NAMES *names = GENERAL_NAMES_new();
    bool is_whole = names != NULL && add_name(names, GEN_URI, identity_format(&identity).text);
    for (size_t i = 0; is_whole && i < issuance->host_count; i++)
        is_whole = add_host(names, issuance->hosts[i]);
    for (size_t i = 0; is_whole && is_daemon(issuance) && i < COUNT_OF(loopback); i++)
        is_whole = add_host(names, loopback[i]);
    is_whole = is_whole && X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0,
                                             X509V3_ADD_DEFAULT) == 1;
    GENERAL_NAMES_free(names);
    return is_whole;
}

X509 *profile_leaf(const struct signer *signer, const struct issuance *issuance, EVP_PKEY *key)
{
    X509 *ca = signer->certificate;
    X509 *leaf = certificate_new(issuance->name, key, issuance->days);
    const bool may_serve = is_daemon(issuance) || issuance->host_count > 0;
    return keep_if(leaf != NULL && X509_set_issuer_name(leaf, X509_get_subject_name(ca)) &&
                       add_extension(leaf, ca, NID_basic_constraints, "critical,CA:FALSE") &&
                       add_extension(leaf, ca, NID_key_usage, "critical,digitalSignature") &&
                       add_extension(leaf, ca, NID_ext_key_usage,
                                     may_serve ? "serverAuth,clientAuth" : "clientAuth") &&
                       add_extension(leaf, ca, NID_subject_key_identifier, "hash") &&
                       add_extension(leaf, ca, NID_authority_key_identifier, "keyid,issuer") &&
                       add_names(leaf, issuance) && X509_sign(leaf, signer->key, EVP_sha256()) > 0,
                   leaf);
}

X509_REQ *profile_request(const char *name, EVP_PKEY *key)
{
    X509_REQ *request = X509_REQ_new();
    if (request != NULL &&
        X509_NAME_add_entry_by_txt(X509_REQ_get_subject_name(request), "CN", MBSTRING_UTF8,
                                   (const uint8_t *)name, -1, -1, 0) &&
        X509_REQ_set_pubkey(request, key) && X509_REQ_sign(request, key, EVP_sha256()) > 0)
        return request;
    X509_REQ_free(request);
    return NULL;
}

X509 *profile_successor(const struct signer *signer, X509 *earlier, EVP_PKEY *key, int days)
{
    X509 *ca = signer->certificate;
    X509 *leaf = certificate_new("-", key, days);
    bool is_whole = leaf != NULL && X509_set_subject_name(leaf, X509_get_subject_name(earlier)) &&
                    X509_set_issuer_name(leaf, X509_get_subject_name(ca)) &&
                    add_extension(leaf, ca, NID_subject_key_identifier, "hash");
    for (int i = 0; is_whole && i < X509_get_ext_count(earlier); i++) {
        X509_EXTENSION *extension = X509_get_ext(earlier, i);
        is_whole =
            OBJ_obj2nid(X509_EXTENSION_get_object(extension)) == NID_subject_key_identifier ||
            X509_add_ext(leaf, extension, -1);
    }
    return keep_if(is_whole && X509_sign(leaf, signer->key, EVP_sha256()) > 0, leaf);
}

static bool add_entry(X509_CRL *list, const ASN1_INTEGER *serial, const ASN1_TIME *date)
{
    X509_REVOKED *entry = X509_REVOKED_new();
    if (entry != NULL && X509_REVOKED_set_serialNumber(entry, (ASN1_INTEGER *)serial) &&
        X509_REVOKED_set_revocationDate(entry, (ASN1_TIME *)date) &&
        X509_CRL_add0_revoked(list, entry))
        return true;
    X509_REVOKED_free(entry);
    return false;
}

static bool add_list_extensions(const struct signer *signer, X509_CRL *list, X509_CRL *earlier)
{
    ASN1_INTEGER *last =
        earlier != NULL ? X509_CRL_get_ext_d2i(earlier, NID_crl_number, NULL, NULL) : NULL;
    ASN1_INTEGER *number = ASN1_INTEGER_new();
    X509V3_CTX context;
    X509V3_set_ctx(&context, signer->certificate, NULL, NULL, list, 0);
    X509_EXTENSION *key_id =
        X509V3_EXT_nconf_nid(NULL, &context, NID_authority_key_identifier, "keyid,issuer");
    const bool is_added = number != NULL && key_id != NULL &&
                          ASN1_INTEGER_set(number, ASN1_INTEGER_get(last) + 1) &&
                          X509_CRL_add1_ext_i2d(list, NID_crl_number, number, 0, 0) == 1 &&
                          X509_CRL_add_ext(list, key_id, -1);
    X509_EXTENSION_free(key_id);
    ASN1_INTEGER_free(number);
    ASN1_INTEGER_free(last);
    return is_added;
}

/* The list is valid as long as the authority, since nobody would come back to sign it again. */
X509_CRL *profile_revocation_list(const struct signer *signer, X509_CRL *earlier,
                                  STACK_OF(X509) * revoked)
{
    X509_CRL *list = X509_CRL_new();
    ASN1_TIME *now = X509_gmtime_adj(NULL, 0);
    bool is_whole = list != NULL && now != NULL && X509_CRL_set_version(list, X509_CRL_VERSION_2) &&
                    X509_CRL_set_issuer_name(list, X509_get_subject_name(signer->certificate)) &&
                    X509_CRL_set1_lastUpdate(list, now) &&
                    X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(signer->certificate)) &&
                    add_list_extensions(signer, list, earlier);
    STACK_OF(X509_REVOKED) *entries = earlier != NULL ? X509_CRL_get_REVOKED(earlier) : NULL;
    for (int i = 0; is_whole && i < sk_X509_REVOKED_num(entries); i++) {
        const X509_REVOKED *entry = sk_X509_REVOKED_value(entries, i);
        is_whole = add_entry(list, X509_REVOKED_get0_serialNumber(entry),
                             X509_REVOKED_get0_revocationDate(entry));
    }
    for (int i = 0; is_whole && i < sk_X509_num(revoked); i++) {
        const ASN1_INTEGER *serial = X509_get0_serialNumber(sk_X509_value(revoked, i));
        X509_REVOKED *entry;
        is_whole =
            X509_CRL_get0_by_serial(list, &entry, serial) == 1 || add_entry(list, serial, now);
    }
    ASN1_TIME_free(now);
    if (is_whole && X509_CRL_sort(list) && X509_CRL_sign(list, signer->key, EVP_sha256()) > 0)
        return list;
    X509_CRL_free(list);
    return NULL;
}
