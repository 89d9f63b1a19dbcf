/* Element types and reductions. Zero is neither, so a forgotten argument is refused. */
#ifndef MUSTER_TENSOR_H
#define MUSTER_TENSOR_H

#include <stdint.h>

/* The type of a buffer's elements. I and U are signed and unsigned integers, and F is floating
 * point, each with its number of bits. */
typedef int32_t muster_dtype;
enum {
    MUSTER_I8 = 1,
    MUSTER_U8 = 2,
    MUSTER_I16 = 3,
    MUSTER_U16 = 4,
    MUSTER_I32 = 5,
    MUSTER_U32 = 6,
    MUSTER_I64 = 7,
    MUSTER_U64 = 8,
    /* IEEE 754 binary16. */
    MUSTER_F16 = 9,
    /* The upper half of a float. */
    MUSTER_BF16 = 10,
    MUSTER_F32 = 11,
    MUSTER_F64 = 12,
    /* The platform's own long double. Ranks whose formats differ count as disagreeing. */
    MUSTER_LONG_DOUBLE = 13,
    /* The element type of a reduction that was made with muster_comm_add_reduction. */
    MUSTER_CUSTOM = 14,
};

/* How a reduction combines elements. Sums and products of integers wrap around, but their averages
 * are exact. A NaN among the inputs gives NaN, under MIN and MAX too. The bitwise reductions are
 * refused on floating-point types. */
typedef int32_t muster_op;
enum {
    MUSTER_SUM = 1,
    MUSTER_PROD = 2,
    MUSTER_MIN = 3,
    MUSTER_MAX = 4,
    MUSTER_BAND = 5,
    MUSTER_BOR = 6,
    MUSTER_BXOR = 7,
    /* The sum divided by the number of ranks. For integers it is rounded towards zero. */
    MUSTER_AVG = 8,
};

#endif
