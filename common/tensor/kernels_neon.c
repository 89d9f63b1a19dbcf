#include "common/tensor/kernels_neon.h"

#include "common/tensor/kernel_loops.h"

#include <arm_neon.h>

typedef float32x4_t lanes;

enum {
    LANES = 4
};

static inline lanes lanes_widen(const void *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

static inline void lanes_narrow(void *to, lanes value)
{
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(value)));
}

/* Returns `value`, but the canonical NaN in each lane where x or y is a NaN. */
static inline lanes lanes_canonicalise_nan(lanes value, lanes x, lanes y)
{
    return vbslq_f32(vandq_u32(vceqq_f32(x, x), vceqq_f32(y, y)), value, vdupq_n_f32(NAN));
}

/* FMIN and FMAX tell the two zeros apart, which the plain loops do not. */
static inline lanes lanes_min(lanes x, lanes y)
{
    return vbslq_f32(vcltq_f32(y, x), y, x);
}

static inline lanes lanes_max(lanes x, lanes y)
{
    return vbslq_f32(vcgtq_f32(y, x), y, x);
}

/* Takes the lower half of each word from `lower`, and the upper half from `upper`. */
static inline lanes lanes_join_halves(lanes lower, lanes upper)
{
    return vbslq_f32(vdupq_n_u32(0xFFFF), lower, upper);
}

#include "common/tensor/kernel_halves.h"

const struct kernel_set kernels_neon = KERNEL_SET("neon", vector, NULL);
