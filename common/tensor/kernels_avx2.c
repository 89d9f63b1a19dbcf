#include "common/tensor/kernels_avx2.h"

#include "common/tensor/kernel_loops.h"

#include <immintrin.h>

typedef __m256 lanes;

enum {
    LANES = 8
};

static inline lanes lanes_widen(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

static inline void lanes_narrow(void *to, lanes value)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

/* Returns `value`, but the canonical NaN in each lane where x or y is a NaN. */
static inline lanes lanes_canonicalise_nan(lanes value, lanes x, lanes y)
{
    return _mm256_blendv_ps(value, _mm256_set1_ps(NAN), _mm256_cmp_ps(x, y, _CMP_UNORD_Q));
}

/* On a tie, MINPS and MAXPS give their second operand; the plain loops give x. */
static inline lanes lanes_min(lanes x, lanes y)
{
    return _mm256_min_ps(y, x);
}

static inline lanes lanes_max(lanes x, lanes y)
{
    return _mm256_max_ps(y, x);
}

/* Takes the lower half of each word from `lower`, and the upper half from `upper`. */
static inline lanes lanes_join_halves(lanes lower, lanes upper)
{
    return (lanes)_mm256_blend_epi16((__m256i)lower, (__m256i)upper, 0xAA);
}

static inline void lanes_store_uncached(void *to, lanes value)
{
    _mm256_stream_ps(to, value);
}

#include "common/tensor/kernel_copy.h"
#include "common/tensor/kernel_halves.h"

const struct kernel_set kernels_avx2 = KERNEL_SET("avx2", vector, copy_uncached);
