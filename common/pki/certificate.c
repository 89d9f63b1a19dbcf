#include "common/pki/certificate.h"

#include <arpa/inet.h>
#include <openssl/bn.h>
#include <openssl/evp.h>
#include <string.h>

#include "common/base/text.h"

enum {
    SERIAL_BITS = 127,
    CLOCK_SKEW_S = 3600,
    COMMON_NAME_BYTES = 64
};

EVP_PKEY *certificate_key_new(void)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
}

static bool set_random_serial(X509 *certificate)
{
    BIGNUM *serial = BN_new();
    const bool is_set = serial != NULL &&
                        BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                        BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) != NULL;
    BN_free(serial);
    return is_set;
}

X509 *certificate_new(const char *common_name, EVP_PKEY *key, int days)
{
    X509 *certificate = X509_new();
    if (certificate == NULL)
        return NULL;
    X509_NAME *subject = X509_get_subject_name(certificate);
    if (X509_set_version(certificate, X509_VERSION_3) && set_random_serial(certificate) &&
        X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_UTF8, (const uint8_t *)common_name,
                                   (int)strnlen(common_name, COMMON_NAME_BYTES), -1, 0) &&
        X509_set_issuer_name(certificate, subject) && X509_set_pubkey(certificate, key) &&
        X509_gmtime_adj(X509_getm_notBefore(certificate), -CLOCK_SKEW_S) != NULL &&
        X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) != NULL)
        return certificate;
    X509_free(certificate);
    return NULL;
}

bool certificate_fingerprint(const X509 *certificate, char *to)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (certificate == NULL || !X509_pubkey_digest(certificate, EVP_sha256(), digest, &size))
        return false;
    text_hex(to, digest, FINGERPRINT_DIGITS / 2);
    return true;
}

bool certificate_id(const X509_NAME *issuer, const ASN1_INTEGER *serial, char *to)
{
    /* This hashes the name's canonical form, since a revocation list may encode the name
     * differently. */
    int is_hashed = 0;
    const uint32_t issuer_hash = htonl((uint32_t)X509_NAME_hash_ex(issuer, NULL, NULL, &is_hashed));
    uint8_t digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *hashing = EVP_MD_CTX_new();
    const bool is_made = is_hashed && hashing != NULL && EVP_DigestInit(hashing, EVP_sha256()) &&
                         EVP_DigestUpdate(hashing, &issuer_hash, sizeof issuer_hash) &&
                         EVP_DigestUpdate(hashing, ASN1_STRING_get0_data(serial),
                                          (size_t)ASN1_STRING_length(serial)) &&
                         EVP_DigestFinal(hashing, digest, NULL);
    EVP_MD_CTX_free(hashing);
    text_hex(to, digest, is_made ? CERTIFICATE_ID_DIGITS / 2 : 0);
    return is_made;
}

bool certificate_format_name(const GENERAL_NAME *name, struct certificate_name *out)
{
    out->text[0] = '\0';
    if (name->type != GEN_DNS && name->type != GEN_URI && name->type != GEN_IPADD)
        return false;
    const ASN1_STRING *value = GENERAL_NAME_get0_value(name, NULL);
    const uint8_t *bytes = ASN1_STRING_get0_data(value);
    const size_t size = (size_t)ASN1_STRING_length(value);
    if (name->type == GEN_IPADD)
        return (size == 4 || size == 16) && inet_ntop(size == 4 ? AF_INET : AF_INET6, bytes,
                                                      out->text, sizeof out->text) != NULL;
    size_t length = 0;
    for (; length < MIN(size, sizeof out->text - 1) && bytes[length] > ' ' && bytes[length] <= '~';
         length++)
        out->text[length] = (char)bytes[length];
    out->text[length] = '\0';
    return size > 0 && length == size;
}

bool certificate_format_subject(const X509_NAME *subject, struct certificate_name *out)
{
    BIO *text = BIO_new(BIO_s_mem());
    const int size = text != NULL ? X509_NAME_print_ex(text, subject, 0, XN_FLAG_RFC2253) : -1;
    const int taken = size > 0 ? BIO_read(text, out->text, sizeof out->text - 1) : 0;
    out->text[MAX(taken, 0)] = '\0';
    /* Mark a subject that was cut short. A policy refuses this ending, so pasting the text into a
     * policy cannot make a rule that never matches. The space absorbs a backslash that the cut may
     * have left before it. */
    static const char ending[] = " ,...";
    if (taken > 0 && taken < size)
        memcpy(out->text + sizeof out->text - sizeof ending, ending, sizeof ending);
    BIO_free(text);
    return size > 0 && taken == size;
}

void certificate_format_serial(const X509 *certificate, struct certificate_name *out)
{
    const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
    text_hex(out->text, ASN1_STRING_get0_data(serial),
             MIN((size_t)ASN1_STRING_length(serial), sizeof out->text / 2 - 1));
}

void certificate_list_hosts(const X509 *certificate, char *to, size_t capacity)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    to[0] = '\0';
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        struct certificate_name host;
        if (name->type != GEN_URI && certificate_format_name(name, &host))
            text_append(to, capacity, "%s\"%s\"", to[0] != '\0' ? ", " : "", host.text);
    }
    GENERAL_NAMES_free(names);
}
