#include "common/net/certificate.h"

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
