/* The f16 kernels, for a processor that converts LANES of them at a time. A file that includes this
 * first defines the type `lanes` and the lanes_ functions that are used here. */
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
