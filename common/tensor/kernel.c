#include "common/tensor/kernel.h"

#ifdef __x86_64__
#include <cpuid.h>

#include "common/tensor/kernels_avx2.h"

const struct kernel_set *kernels_best(void)
{
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    return __builtin_cpu_supports("avx2") && (ecx & bit_F16C) ? &kernels_avx2 : &kernels_portable;
}
#elif defined(__aarch64__)
#include "common/tensor/kernels_neon.h"

const struct kernel_set *kernels_best(void)
{
    return &kernels_neon;
}
#else
const struct kernel_set *kernels_best(void)
{
    return &kernels_portable;
}
#endif
