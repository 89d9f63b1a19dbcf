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

/* Without an early exit, so that it is vectorised. */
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
