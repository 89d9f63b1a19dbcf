/* The kernels as plain loops, written so that a compiler vectorises them. A file that includes
 * this is compiled for one instruction set, and defines the f16 kernels and its own kernel_set. */
#pragma once

#include <math.h>

#include "common/tensor/half.h"
#include "common/tensor/kernel.h"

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
DEFINE_REAL_KERNELS(bf16, uint16_t, float, bf16_widen, bf16_narrow)
DEFINE_REAL_KERNELS(plain_f16, uint16_t, float, f16_widen, f16_narrow)

#define INTEGER_ROW(sign, bits)                                                                    \
    {                                                                                              \
        NULL, sum_##bits, prod_##bits, min_##sign##bits, max_##sign##bits, band_##bits,            \
            bor_##bits, bxor_##bits                                                                \
    }
#define REAL_ROW(name)                                                                             \
    {                                                                                              \
        NULL, sum_##name, prod_##name, min_##name, max_##name                                      \
    }

#define KERNEL_TABLE(f16)                                                                          \
    {                                                                                              \
        [MUSTER_I8] = INTEGER_ROW(i, 8), [MUSTER_U8] = INTEGER_ROW(u, 8),                          \
        [MUSTER_I16] = INTEGER_ROW(i, 16), [MUSTER_U16] = INTEGER_ROW(u, 16),                      \
        [MUSTER_I32] = INTEGER_ROW(i, 32), [MUSTER_U32] = INTEGER_ROW(u, 32),                      \
        [MUSTER_I64] = INTEGER_ROW(i, 64), [MUSTER_U64] = INTEGER_ROW(u, 64),                      \
        [MUSTER_F16] = REAL_ROW(f16), [MUSTER_BF16] = REAL_ROW(bf16),                              \
        [MUSTER_F32] = REAL_ROW(f32), [MUSTER_F64] = REAL_ROW(f64),                                \
    }
