/* Decides whether another OpenSSL would encrypt much faster on this processor. */
#pragma once

#include <stdint.h>

struct cipher_facts {
    /* CPUID leaf 7, with ECX above EBX. 0 unless the system can run AVX-512. */
    uint64_t processor_features;
    unsigned openssl_major;
    unsigned openssl_minor;
    const char *openssl_cpu_info; /* As OpenSSL_version(OPENSSL_CPU_INFO) gives it. */
};

struct cipher_facts cipher_facts_of_host(void);

/* Returns why the cipher is slow and what to do about it, or NULL if nothing would help. */
const char *cipher_advise(const struct cipher_facts *facts);
