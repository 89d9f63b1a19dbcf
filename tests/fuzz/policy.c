/* Fuzzes the policy file, applied to a certificate, and the PEM readers. The input is three lines
 * with the certificate's URI, DNS name and common name, and then the policy. An input that starts
 * with a dash is read as a PEM file instead. */
#include "common/trust/policy.h"
#include "common/base/text.h"
#include "common/pki/pem.h"
#include "common/trust/revocations.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/scratch.h"

static void read_as_pem(const uint8_t *data, size_t size)
{
    const struct scratch file = scratch_of(data, size);
    STACK_OF(X509) *certificates = NULL;
    struct revocations revocations;
    muster_error error;
    if (pem_read_certificates(file.path, &certificates, &error) != MUSTER_OK)
        fuzz_check_error(&error);
    if (revocations_load(file.path, certificates, &revocations, &error) != MUSTER_OK)
        fuzz_check_error(&error);
    revocations_fini(&revocations);
    pem_certificates_free(certificates);
    close(file.fd);
}

static X509 *make_certificate(char **rest)
{
    X509 *certificate = X509_new();
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    for (int i = 0; i < 2 && *rest != NULL; i++) {
        GENERAL_NAME *name = GENERAL_NAME_new();
        ASN1_IA5STRING *value = ASN1_IA5STRING_new();
        REQUIRE(ASN1_STRING_set(value, strsep(rest, "\n"), -1));
        GENERAL_NAME_set0_value(name, i == 0 ? GEN_URI : GEN_DNS, value);
        sk_GENERAL_NAME_push(names, name);
    }
    X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0);
    GENERAL_NAMES_free(names);
    X509_NAME *subject = X509_get_subject_name(certificate);
    X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_UTF8, (uint8_t *)"Example", -1, -1, 0);
    if (*rest != NULL)
        X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_UTF8, (uint8_t *)strsep(rest, "\n"), -1,
                                   -1, 0);
    return certificate;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0 && data[0] == '-') {
        read_as_pem(data, size);
        return 0;
    }
    char *text = fuzz_text(data, size);
    char *rest = text;
    X509 *certificate = make_certificate(&rest);
    const size_t used = rest != NULL ? (size_t)(rest - text) : size;
    struct policy *policy = NULL;
    muster_error error;
    if (policy_parse(data + used, size - used, &policy, &error) != MUSTER_OK)
        fuzz_check_error(&error);

    const struct identity own = identity_of_certificate(certificate);
    const struct identity given = policy_identify(policy, certificate);
    REQUIRE(given.kind <= IDENTITY_STRANGER && given.name[0] != '\0' &&
            text_check_name("", given.name, LIMIT_NAME_BYTES, NULL) == MUSTER_OK);
    /* No rule may add to what a muster:// name says. */
    REQUIRE(!identity_is_stated(certificate) || given.kind == IDENTITY_STRANGER ||
            identity_equals(&own, &given));
    policy_free(policy);
    X509_free(certificate);
    free(text);
    return 0;
}
