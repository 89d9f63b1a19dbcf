#include "common/tensor/kernel.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <stdbool.h>

#include "common/tensor/kernels_avx2.h"
#include "common/tensor/kernels_avx512.h"

/* Processors that have AVX-512 but lack VBMI2 lower their clock for it, which would slow the
 * program's own work. */
static bool has_fast_avx512(void)
{
    return __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx2(void)
{
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    return __builtin_cpu_supports("avx2") && (ecx & bit_F16C);
}
#elif defined(__aarch64__)
#include "common/tensor/kernels_neon.h"
#endif

size_t kernels_list(const struct kernel_set *sets[KERNEL_SETS])
{
    size_t count = 0;
#ifdef __x86_64__
    if (has_fast_avx512())
        sets[count++] = &kernels_avx512;
    if (has_avx2())
        sets[count++] = &kernels_avx2;
#elif defined(__aarch64__)
    sets[count++] = &kernels_neon;
#endif
    sets[count++] = &kernels_portable;
    return count;
}

const struct kernel_set *kernels_best(void)
{
    const struct kernel_set *sets[KERNEL_SETS];
    kernels_list(sets);
    return sets[0];
}
