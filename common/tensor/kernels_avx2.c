/* Compiled for AVX2 and F16C, and reached only through kernels_best. */
#include "common/tensor/kernel_loops.h"

#include <immintrin.h>

enum {
    LANES = 8
};

static inline __m256 load_f16(const void *from, size_t index)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)((const char *)from + 2 * index)));
}

static inline void store_f16(void *to, size_t index, __m256 value, __m256 x, __m256 y)
{
    const __m256 is_nan =
        _mm256_or_ps(_mm256_cmp_ps(x, y, _CMP_UNORD_Q), _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
    const __m256 settled = _mm256_blendv_ps(value, _mm256_set1_ps(NAN), is_nan);
    _mm_storeu_si128((void *)((char *)to + 2 * index),
                     _mm256_cvtps_ph(settled, _MM_FROUND_TO_NEAREST_INT));
}

/* On a tie, MINPS and MAXPS give their second operand; the plain loops give x. */
#define DEFINE_F16_KERNEL(op, instruction)                                                         \
    static void op##_f16c(void *out, const void *a, const void *b, size_t count)                   \
    {                                                                                              \
        size_t i = 0;                                                                              \
        for (; i + LANES <= count; i += LANES) {                                                   \
            const __m256 x = load_f16(a, i);                                                       \
            const __m256 y = load_f16(b, i);                                                       \
            store_f16(out, i, instruction(y, x), x, y);                                            \
        }                                                                                          \
        op##_plain_f16((char *)out + 2 * i, (const char *)a + 2 * i, (const char *)b + 2 * i,      \
                       count - i);                                                                 \
    }

DEFINE_F16_KERNEL(sum, _mm256_add_ps)
DEFINE_F16_KERNEL(prod, _mm256_mul_ps)
DEFINE_F16_KERNEL(min, _mm256_min_ps)
DEFINE_F16_KERNEL(max, _mm256_max_ps)

const struct kernel_set kernels_avx2 = KERNEL_SET("avx2", f16c);
