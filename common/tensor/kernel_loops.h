/* The kernels as plain loops, written so that a compiler vectorises them. A file that includes
 * this is compiled for one instruction set, and defines its own kernel_set. */
#pragma once

#include <float.h>
#include <math.h>

#include "common/tensor/half.h"
#include "common/tensor/kernel_set.h"

/* Working in place is no dependence between iterations, though the compiler cannot see that. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define DEFINE_KERNEL(name, type, expression)                                                      \
    static void name(void *out, const void *a, const void *b, size_t count)                        \
    {                                                                                              \
        typedef type __attribute__((aligned(1), may_alias)) element;                               \
        INDEPENDENT                                                                                \
        for (size_t i = 0; i < count; i++) {                                                       \
            const type x = ((const element *)a)[i];                                                \
            const type y = ((const element *)b)[i];                                                \
            ((element *)out)[i] = (type)(expression);                                              \
        }                                                                                          \
    }

/* Unsigned arithmetic wraps, and gives the bits that signed types need too. */
#define DEFINE_INTEGER_KERNELS(bits)                                                               \
    DEFINE_KERNEL(sum_##bits, uint##bits##_t, x + y)                                               \
    DEFINE_KERNEL(prod_##bits, uint##bits##_t, 1U * x * y)                                         \
    DEFINE_KERNEL(band_##bits, uint##bits##_t, (x & y))                                            \
    DEFINE_KERNEL(bor_##bits, uint##bits##_t, x | y)                                               \
    DEFINE_KERNEL(bxor_##bits, uint##bits##_t, x ^ y)                                              \
    DEFINE_KERNEL(min_u##bits, uint##bits##_t, y < x ? y : x)                                      \
    DEFINE_KERNEL(max_u##bits, uint##bits##_t, y > x ? y : x)                                      \
    DEFINE_KERNEL(min_i##bits, int##bits##_t, y < x ? y : x)                                       \
    DEFINE_KERNEL(max_i##bits, int##bits##_t, y > x ? y : x)

#define DEFINE_REAL_ARITHMETIC(type)                                                               \
    static inline type settle_##type(type value)                                                   \
    {                                                                                              \
        return isnan(value) ? (type)NAN : value;                                                   \
    }                                                                                              \
    static inline type sum_##type(type x, type y)                                                  \
    {                                                                                              \
        return settle_##type(x + y);                                                               \
    }                                                                                              \
    static inline type prod_##type(type x, type y)                                                 \
    {                                                                                              \
        return settle_##type(x * y);                                                               \
    }                                                                                              \
    static inline type min_##type(type x, type y)                                                  \
    {                                                                                              \
        const type least = y < x ? y : x;                                                          \
        return isunordered(x, y) ? (type)NAN : least;                                              \
    }                                                                                              \
    static inline type max_##type(type x, type y)                                                  \
    {                                                                                              \
        const type most = y > x ? y : x;                                                           \
        return isunordered(x, y) ? (type)NAN : most;                                               \
    }

#define DEFINE_REAL_KERNELS(name, stored, type, widen, narrow)                                     \
    DEFINE_KERNEL(sum_##name, stored, narrow(sum_##type(widen(x), widen(y))))                      \
    DEFINE_KERNEL(prod_##name, stored, narrow(prod_##type(widen(x), widen(y))))                    \
    DEFINE_KERNEL(min_##name, stored, narrow(min_##type(widen(x), widen(y))))                      \
    DEFINE_KERNEL(max_##name, stored, narrow(max_##type(widen(x), widen(y))))

DEFINE_INTEGER_KERNELS(8)
DEFINE_INTEGER_KERNELS(16)
DEFINE_INTEGER_KERNELS(32)
DEFINE_INTEGER_KERNELS(64)
DEFINE_REAL_ARITHMETIC(float)
DEFINE_REAL_ARITHMETIC(double)
DEFINE_REAL_KERNELS(f32, float, float, , )
DEFINE_REAL_KERNELS(f64, double, double, , )
DEFINE_REAL_KERNELS(plain_bf16, uint16_t, float, bf16_widen, bf16_narrow)
DEFINE_REAL_KERNELS(plain_f16, uint16_t, float, f16_widen, f16_narrow)

/* x86's long double has six bytes of padding, which must not differ between ranks. */
#define DEFINE_LONG_DOUBLE_KERNEL(op)                                                              \
    static void op##_long_double(void *out, const void *a, const void *b, size_t count)            \
    {                                                                                              \
        for (size_t at = 0; at < count * sizeof(extended); at += sizeof(extended)) {               \
            extended x;                                                                            \
            extended y;                                                                            \
            memcpy(&x, (const char *)a + at, sizeof x);                                            \
            memcpy(&y, (const char *)b + at, sizeof y);                                            \
            store_extended((char *)out + at, op##_extended(x, y));                                 \
        }                                                                                          \
    }

typedef long double extended;

static inline void store_extended(void *to, extended value)
{
    memset(to, 0, sizeof value);
    memcpy(to, &value, LDBL_MANT_DIG == 64 ? 10 : sizeof value);
}

DEFINE_REAL_ARITHMETIC(extended)
DEFINE_LONG_DOUBLE_KERNEL(sum)
DEFINE_LONG_DOUBLE_KERNEL(prod)
DEFINE_LONG_DOUBLE_KERNEL(min)
DEFINE_LONG_DOUBLE_KERNEL(max)

static void divide_long_double(void *data, size_t count, uint32_t divisor)
{
    for (char *at = data; count > 0; count--, at += sizeof(extended)) {
        extended sum;
        memcpy(&sum, at, sizeof sum);
        store_extended(at, sum / divisor);
    }
}

#define DEFINE_DIVIDER(name, type)                                                                 \
    static void divide_##name(void *data, size_t count, uint32_t divisor)                          \
    {                                                                                              \
        typedef type __attribute__((aligned(1), may_alias)) element;                               \
        for (size_t i = 0; i < count; i++)                                                         \
            ((element *)data)[i] /= (type)divisor;                                                 \
    }

#define DEFINE_CONVERTER(name, convert, to_type, from_type)                                        \
    static void name(void *to, const void *from, size_t count)                                     \
    {                                                                                              \
        typedef to_type __attribute__((aligned(1), may_alias)) result;                             \
        typedef from_type __attribute__((aligned(1), may_alias)) element;                          \
        INDEPENDENT                                                                                \
        for (size_t i = 0; i < count; i++)                                                         \
            ((result *)to)[i] = convert(((const element *)from)[i]);                               \
    }

DEFINE_DIVIDER(f32, float)
DEFINE_DIVIDER(f64, double)
DEFINE_CONVERTER(widen_plain_f16, f16_widen, float, uint16_t)
DEFINE_CONVERTER(narrow_plain_f16, f16_narrow, uint16_t, float)
DEFINE_CONVERTER(widen_bf16, bf16_widen, float, uint16_t)
DEFINE_CONVERTER(narrow_bf16, bf16_narrow, uint16_t, float)

#define INTEGER_ROW(sign, bits)                                                                    \
    {                                                                                              \
        NULL, sum_##bits, prod_##bits, min_##sign##bits, max_##sign##bits, band_##bits,            \
            bor_##bits, bxor_##bits, sum_##bits                                                    \
    }
#define REAL_ROW(name)                                                                             \
    {                                                                                              \
        NULL, sum_##name, prod_##name, min_##name, max_##name, [MUSTER_AVG] = sum_##name           \
    }
#define BF16_ROW(kind)                                                                             \
    {                                                                                              \
        NULL, sum_##kind##_bf16, prod_plain_bf16, min_plain_bf16,                                  \
            max_plain_bf16, [MUSTER_AVG] = sum_##kind##_bf16                                       \
    }

/* `kind` is `vector` for a file that has included kernel_halves.h, and otherwise `plain`. */
/* clang-format off */
#define KERNEL_SET(name, kind, copy) {                                                             \
    name,                                                                                          \
    {[MUSTER_I8] = INTEGER_ROW(i, 8),   [MUSTER_U8] = INTEGER_ROW(u, 8),                           \
     [MUSTER_I16] = INTEGER_ROW(i, 16), [MUSTER_U16] = INTEGER_ROW(u, 16),                         \
     [MUSTER_I32] = INTEGER_ROW(i, 32), [MUSTER_U32] = INTEGER_ROW(u, 32),                         \
     [MUSTER_I64] = INTEGER_ROW(i, 64), [MUSTER_U64] = INTEGER_ROW(u, 64),                         \
     [MUSTER_F16] = REAL_ROW(kind##_f16), [MUSTER_BF16] = BF16_ROW(kind),                          \
     [MUSTER_F32] = REAL_ROW(f32),      [MUSTER_F64] = REAL_ROW(f64),                              \
     [MUSTER_LONG_DOUBLE] = REAL_ROW(long_double)},                                                \
    {[MUSTER_F32] = divide_f32, divide_f64, divide_long_double},                                   \
    {[MUSTER_F16] = widen_##kind##_f16, [MUSTER_BF16] = widen_bf16},                               \
    {[MUSTER_F16] = narrow_##kind##_f16, [MUSTER_BF16] = narrow_bf16},                             \
    copy,                                                                                          \
}
/* clang-format on */
