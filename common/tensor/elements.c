#include "common/tensor/elements.h"

#include <assert.h>
#include <math.h>

#include "common/base/macros.h"
#include "common/tensor/half.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files and messages hold them so");

#define WIDEN(type, convert)                                                                       \
    for (size_t i = 0; i < count; i++) {                                                           \
        type element;                                                                              \
        memcpy(&element, (const char *)from + i * sizeof element, sizeof element);                 \
        to[i] = (double)convert(element);                                                          \
    }                                                                                              \
    break

#define NARROW(type, expression)                                                                   \
    for (size_t i = 0; i < count; i++) {                                                           \
        const type element = (type)(expression);                                                   \
        memcpy((char *)to + i * sizeof element, &element, sizeof element);                         \
    }                                                                                              \
    break

#define WHOLE(least, most) nearbyint(fmin(fmax(from[i], least), most))

void elements_widen(muster_dtype dtype, const void *from, double *to, size_t count)
{
    switch (dtype) {
    case MUSTER_I8:
        WIDEN(int8_t, );
    case MUSTER_U8:
        WIDEN(uint8_t, );
    case MUSTER_I16:
        WIDEN(int16_t, );
    case MUSTER_U16:
        WIDEN(uint16_t, );
    case MUSTER_I32:
        WIDEN(int32_t, );
    case MUSTER_U32:
        WIDEN(uint32_t, );
    case MUSTER_I64:
        WIDEN(int64_t, );
    case MUSTER_U64:
        WIDEN(uint64_t, );
    case MUSTER_F16:
        WIDEN(uint16_t, f16_widen);
    case MUSTER_BF16:
        WIDEN(uint16_t, bf16_widen);
    case MUSTER_F32:
        WIDEN(float, );
    default:
        WIDEN(double, );
    }
}

/* An inexact result gets an odd last bit, so that rounding it again is as rounding once. */
static float round_to_odd(double value)
{
    const float nearest = (float)value;
    if ((double)nearest == value || !isfinite(nearest))
        return nearest;
    return float_from_bits((float_bits(nearest) - (fabs((double)nearest) > fabs(value))) | 1);
}

void elements_narrow(muster_dtype dtype, const double *from, void *to, size_t count)
{
    switch (dtype) {
    case MUSTER_I8:
        NARROW(int8_t, WHOLE(INT8_MIN, INT8_MAX));
    case MUSTER_U8:
        NARROW(uint8_t, WHOLE(0, UINT8_MAX));
    case MUSTER_I16:
        NARROW(int16_t, WHOLE(INT16_MIN, INT16_MAX));
    case MUSTER_U16:
        NARROW(uint16_t, WHOLE(0, UINT16_MAX));
    case MUSTER_I32:
        NARROW(int32_t, WHOLE(INT32_MIN, INT32_MAX));
    case MUSTER_U32:
        NARROW(uint32_t, WHOLE(0, UINT32_MAX));
    case MUSTER_I64:
        NARROW(int64_t, WHOLE(-0x1p63, 0x1p63 - 1024));
    case MUSTER_U64:
        NARROW(uint64_t, WHOLE(0, 0x1p64 - 2048));
    case MUSTER_F16:
        NARROW(uint16_t, f16_narrow(round_to_odd(from[i])));
    case MUSTER_BF16:
        NARROW(uint16_t, bf16_narrow(round_to_odd(from[i])));
    case MUSTER_F32:
        NARROW(float, from[i]);
    default:
        NARROW(double, from[i]);
    }
}

enum {
    BLOCK = 512
};

void elements_convert(muster_dtype from_dtype, const void *from, muster_dtype to_dtype, void *to,
                      size_t count)
{
    if (from_dtype == to_dtype) {
        memcpy(to, from, count * dtype_size(to_dtype));
        return;
    }
    double values[BLOCK];
    for (size_t done = 0; done < count; done += BLOCK) {
        const size_t size = MIN(count - done, BLOCK);
        elements_widen(from_dtype, (const char *)from + done * dtype_size(from_dtype), values,
                       size);
        elements_narrow(to_dtype, values, (char *)to + done * dtype_size(to_dtype), size);
    }
}

static bool is_wide_integer(muster_dtype dtype)
{
    return dtype == MUSTER_I64 || dtype == MUSTER_U64;
}

/* Returns the offset that gives I64 elements the order and the range of U64 ones. */
static uint64_t bias_of(muster_dtype dtype)
{
    return dtype == MUSTER_I64 ? 1ULL << 63 : 0;
}

static uint64_t load_biased(muster_dtype dtype, const void *elements, size_t index)
{
    uint64_t element;
    memcpy(&element, (const char *)elements + index * sizeof element, sizeof element);
    return element + bias_of(dtype);
}

void elements_subtract(muster_dtype after_dtype, const void *after, muster_dtype before_dtype,
                       const void *before, double *out, size_t count)
{
    if (is_wide_integer(before_dtype)) {
        for (size_t i = 0; i < count; i++) {
            const uint64_t a = load_biased(before_dtype, after, i);
            const uint64_t b = load_biased(before_dtype, before, i);
            out[i] = a >= b ? (double)(a - b) : -(double)(b - a);
        }
        return;
    }
    elements_widen(after_dtype, after, out, count);
    double old[BLOCK];
    for (size_t done = 0; done < count; done += BLOCK) {
        const size_t size = MIN(count - done, BLOCK);
        elements_widen(before_dtype, (const char *)before + done * dtype_size(before_dtype), old,
                       size);
        for (size_t i = 0; i < size; i++)
            out[done + i] -= old[i];
    }
}

static uint64_t add_saturating(uint64_t element, double change)
{
    /* A tie must give an even sum, not an even change. */
    const double odd = (double)(element & 1);
    const double whole = nearbyint(change + odd) - odd;
    const uint64_t size = fabs(whole) < 0x1p64 ? (uint64_t)fabs(whole) : UINT64_MAX;
    return whole >= 0 ? element + MIN(size, UINT64_MAX - element) : element - MIN(size, element);
}

void elements_add(muster_dtype dtype, void *elements, const double *changes, size_t count)
{
    if (is_wide_integer(dtype)) {
        for (size_t i = 0; i < count; i++) {
            const uint64_t sum =
                add_saturating(load_biased(dtype, elements, i), changes[i]) - bias_of(dtype);
            memcpy((char *)elements + i * sizeof sum, &sum, sizeof sum);
        }
        return;
    }
    double sums[BLOCK];
    for (size_t done = 0; done < count; done += BLOCK) {
        const size_t size = MIN(count - done, BLOCK);
        char *block = (char *)elements + done * dtype_size(dtype);
        elements_widen(dtype, block, sums, size);
        for (size_t i = 0; i < size; i++)
            sums[i] += changes[done + i];
        elements_narrow(dtype, sums, block, size);
    }
}

size_t elements_find_overflow(muster_dtype narrow_dtype, const void *from, size_t count)
{
    /* Halfway from the type's largest number to the next power of two. */
    const float least = narrow_dtype == MUSTER_F16 ? 0x1.FFEp15F : 0x1.FFp127F;
    for (size_t i = 0; i < count; i++) {
        float element;
        memcpy(&element, (const char *)from + i * sizeof element, sizeof element);
        if (fabsf(element) >= least)
            return i;
    }
    return count;
}

/* The loop has no early exit, so that it is vectorised. */
#define HAS_FLAW(name, type)                                                                       \
    static bool name(const char *from, size_t count, type exponent)                                \
    {                                                                                              \
        type found = 0;                                                                            \
        for (size_t i = 0; i < count; i++) {                                                       \
            type bits;                                                                             \
            memcpy(&bits, from + i * sizeof bits, sizeof bits);                                    \
            found |= (type)((bits & exponent) == exponent);                                        \
        }                                                                                          \
        return found != 0;                                                                         \
    }

HAS_FLAW(has_flaw_16, uint16_t)
HAS_FLAW(has_flaw_32, uint32_t)
HAS_FLAW(has_flaw_64, uint64_t)

static bool has_flaw(muster_dtype dtype, const char *from, size_t count)
{
    if (dtype == MUSTER_F16 || dtype == MUSTER_BF16)
        return has_flaw_16(from, count, dtype == MUSTER_F16 ? 0x7C00 : 0x7F80);
    if (dtype == MUSTER_F32)
        return has_flaw_32(from, count, 0x7F800000);
    return dtype == MUSTER_F64 && has_flaw_64(from, count, 0x7FF0000000000000);
}

size_t elements_find_flaw(muster_dtype dtype, const void *from, size_t count)
{
    if (!has_flaw(dtype, from, count))
        return count;
    size_t index = 0;
    while (!has_flaw(dtype, (const char *)from + index * dtype_size(dtype), 1))
        index++;
    return index;
}

const char *elements_name_flaw(muster_dtype dtype, const void *element)
{
    double value;
    elements_widen(dtype, element, &value, 1);
    return isnan(value) ? "NaN" : "infinite";
}
