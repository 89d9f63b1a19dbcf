#include "client/cli/doctor/cipher_advice.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* OpenSSL's fast AES-GCM needs all of these: AVX-512 F, DQ, BW and VL, VAES, and VPCLMULQDQ. It has
 * no such code for a processor that has VAES without AVX-512. */
static const uint64_t vaes_features =
    1ULL << 16 | 1ULL << 17 | 1ULL << 30 | 1ULL << 31 | 1ULL << 41 | 1ULL << 42;

#define INSTALL_ADVICE                                                                             \
    "install Muster's wheel or image, which carry OpenSSL 3.5, or build Muster against that "      \
    "release, as docs/install.md describes"

struct cipher_facts cipher_facts_of_host(void)
{
    struct cipher_facts facts = {0, OPENSSL_version_major(), OPENSSL_version_minor(),
                                 OpenSSL_version(OPENSSL_CPU_INFO)};
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;
    if (__builtin_cpu_supports("avx512f") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx))
        facts.processor_features = (uint64_t)ecx << 32 | ebx;
#endif
    return facts;
}

const char *cipher_advise(const struct cipher_facts *facts)
{
    if ((facts->processor_features & vaes_features) != vaes_features)
        return NULL;
    if (facts->openssl_major == 3 && facts->openssl_minor == 0)
        return "OpenSSL 3.0 does not use it; " INSTALL_ADVICE;

    /* The text is "CPUINFO: OPENSSL_ia32cap=LEAF1:LEAF7", in hexadecimal, and then perhaps more. It
     * holds the features that OpenSSL uses, after that variable has taken some away. */
    const char *capabilities = strstr(facts->openssl_cpu_info, "OPENSSL_ia32cap=");
    const char *leaf7 = capabilities != NULL ? strchr(capabilities, ':') : NULL;
    if (leaf7 == NULL)
        return "this OpenSSL was built without its assembly code; " INSTALL_ADVICE;
    if ((strtoull(leaf7 + 1, NULL, 16) & vaes_features) != vaes_features)
        return "OPENSSL_ia32cap hides it from OpenSSL; unset that variable";
    return NULL;
}
