#include "common/tensor/kernels_avx512.h"

#include "common/tensor/kernel_loops.h"

#include <immintrin.h>

typedef __m512 lanes;

enum {
    LANES = 16
};

static inline lanes lanes_widen(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

static inline void lanes_narrow(void *to, lanes value)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

/* Returns `value`, but the canonical NaN in each lane where x or y is a NaN. */
static inline lanes lanes_canonicalise_nan(lanes value, lanes x, lanes y)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, y, _CMP_UNORD_Q), value, _mm512_set1_ps(NAN));
}

/* On a tie, MINPS and MAXPS give their second operand; the plain loops give x. */
static inline lanes lanes_min(lanes x, lanes y)
{
    return _mm512_min_ps(y, x);
}

static inline lanes lanes_max(lanes x, lanes y)
{
    return _mm512_max_ps(y, x);
}

/* Takes the lower half of each word from `lower`, and the upper half from `upper`. */
static inline lanes lanes_join_halves(lanes lower, lanes upper)
{
    return (lanes)_mm512_mask_blend_epi16(0xAAAAAAAA, (__m512i)lower, (__m512i)upper);
}

static inline void lanes_store_uncached(void *to, lanes value)
{
    _mm512_stream_ps(to, value);
}

#include "common/tensor/kernel_copy.h"
#include "common/tensor/kernel_halves.h"

const struct kernel_set kernels_avx512 = KERNEL_SET("avx512", vector, copy_uncached);
