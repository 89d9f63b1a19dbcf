/* The kernels for 16-bit floats that a compiler cannot vectorise well by itself. A file that
 * includes this first defines `lanes`, a vector of LANES floats, and the lanes_ functions that are
 * used here. */
#pragma once

#define DEFINE_F16_KERNEL(op)                                                                      \
    static void op##_vector_f16(void *out, const void *a, const void *b, size_t count)             \
    {                                                                                              \
        size_t at = 0;                                                                             \
        for (; count >= LANES; count -= LANES, at += LANES * sizeof(uint16_t)) {                   \
            const lanes x = lanes_widen((const char *)a + at);                                     \
            const lanes y = lanes_widen((const char *)b + at);                                     \
            lanes_narrow((char *)out + at, op##_lanes(x, y));                                      \
        }                                                                                          \
        op##_plain_f16((char *)out + at, (const char *)a + at, (const char *)b + at, count);       \
    }

static inline lanes sum_lanes(lanes x, lanes y)
{
    return lanes_canonicalise_nan(x + y, x + y, x + y);
}

static inline lanes prod_lanes(lanes x, lanes y)
{
    return lanes_canonicalise_nan(x * y, x * y, x * y);
}

static inline lanes min_lanes(lanes x, lanes y)
{
    return lanes_canonicalise_nan(lanes_min(x, y), x, y);
}

static inline lanes max_lanes(lanes x, lanes y)
{
    return lanes_canonicalise_nan(lanes_max(x, y), x, y);
}

DEFINE_F16_KERNEL(sum)
DEFINE_F16_KERNEL(prod)
DEFINE_F16_KERNEL(min)
DEFINE_F16_KERNEL(max)

static void widen_vector_f16(void *to, const void *from, size_t count)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const lanes wide = lanes_widen((const char *)from + i * sizeof(uint16_t));
        memcpy((char *)to + i * sizeof(float), &wide, sizeof wide);
    }
    widen_plain_f16((char *)to + i * sizeof(float), (const char *)from + i * sizeof(uint16_t),
                    count - i);
}

static void narrow_vector_f16(void *to, const void *from, size_t count)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        lanes wide;
        memcpy(&wide, (const char *)from + i * sizeof(float), sizeof wide);
        lanes_narrow((char *)to + i * sizeof(uint16_t), lanes_canonicalise_nan(wide, wide, wide));
    }
    narrow_plain_f16((char *)to + i * sizeof(uint16_t), (const char *)from + i * sizeof(float),
                     count - i);
}

/* The same vector as 32-bit words, and as twice as many 16-bit halves of words. */
typedef uint32_t words __attribute__((vector_size(sizeof(lanes))));
typedef int16_t halves __attribute__((vector_size(sizeof(lanes))));

/* Rounds two vectors of floats to bf16, and interleaves them. Working on halves takes half as many
 * instructions as rounding each vector. A NaN must show in its upper half, as one does that comes
 * from bf16 operands. */
static inline halves narrow_pairs(lanes even, lanes odd)
{
    const halves upper = (halves)lanes_join_halves((lanes)((words)even >> 16), odd);
    const halves lower = (halves)lanes_join_halves(even, (lanes)((words)odd << 16));
    /* A comparison gives -1 where it holds. The lowest bit of `upper` breaks a tie. */
    const halves rounded = upper - (((lower ^ INT16_MIN) | (upper & 1)) > 0);
    const halves is_nan = (upper & INT16_MAX) > 0x7F80;
    return (rounded & ~is_nan) | (BF16_NAN & is_nan);
}

/* Each word holds two elements, which become floats by a shift and by a mask. */
static void sum_vector_bf16(void *out, const void *a, const void *b, size_t count)
{
    size_t at = 0;
    for (; count >= 2 * LANES; count -= 2 * LANES, at += sizeof(words)) {
        words x;
        words y;
        memcpy(&x, (const char *)a + at, sizeof x);
        memcpy(&y, (const char *)b + at, sizeof y);
        const halves sums = narrow_pairs((lanes)(x << 16) + (lanes)(y << 16),
                                         (lanes)(x & 0xFFFF0000) + (lanes)(y & 0xFFFF0000));
        memcpy((char *)out + at, &sums, sizeof sums);
    }
    sum_plain_bf16((char *)out + at, (const char *)a + at, (const char *)b + at, count);
}
