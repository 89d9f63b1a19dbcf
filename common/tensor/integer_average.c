#include "common/tensor/integer_average.h"

__extension__ typedef __int128 __attribute__((aligned(1), may_alias)) wide_integer;

#define DEFINE_CAST(name, to_type, from_type)                                                      \
    static void name(void *to, const void *from, size_t count)                                     \
    {                                                                                              \
        typedef to_type __attribute__((aligned(1), may_alias)) result;                             \
        typedef from_type __attribute__((aligned(1), may_alias)) element;                          \
        for (size_t i = 0; i < count; i++)                                                         \
            ((result *)to)[i] = (to_type)((const element *)from)[i];                               \
    }

#define DEFINE_CASTS(bits, wide)                                                                   \
    DEFINE_CAST(widen_i##bits, wide, int##bits##_t)                                                \
    DEFINE_CAST(widen_u##bits, wide, uint##bits##_t)                                               \
    DEFINE_CAST(narrow_i##bits, int##bits##_t, wide)                                               \
    DEFINE_CAST(narrow_u##bits, uint##bits##_t, wide)

/* A double holds the sum of 2^20 numbers of 32 bits exactly, and rounding their quotient cannot
 * carry it to the next integer. Unlike integers, doubles are divided in vectors. */
DEFINE_CASTS(8, double)
DEFINE_CASTS(16, double)
DEFINE_CASTS(32, double)
DEFINE_CASTS(64, wide_integer)

/* The addition is unsigned, so that no bytes from a peer can cause undefined overflow. */
static void add_wide(void *out, const void *a, const void *b, size_t count)
{
    __extension__ typedef unsigned __int128 __attribute__((aligned(1), may_alias)) element;
    for (size_t i = 0; i < count; i++)
        ((element *)out)[i] = ((const element *)a)[i] + ((const element *)b)[i];
}

static void divide_wide(void *data, size_t count, uint32_t divisor)
{
    for (size_t i = 0; i < count; i++)
        ((wide_integer *)data)[i] /= divisor;
}

struct integer_average integer_average_of(const struct kernel_set *kernels, muster_dtype dtype)
{
    static converter *const casts[][2] = {
        [MUSTER_I8] = {widen_i8, narrow_i8},    [MUSTER_U8] = {widen_u8, narrow_u8},
        [MUSTER_I16] = {widen_i16, narrow_i16}, [MUSTER_U16] = {widen_u16, narrow_u16},
        [MUSTER_I32] = {widen_i32, narrow_i32}, [MUSTER_U32] = {widen_u32, narrow_u32},
        [MUSTER_I64] = {widen_i64, narrow_i64}, [MUSTER_U64] = {widen_u64, narrow_u64}};
    const bool fits_double = dtype_size(dtype) < sizeof(double);
    return (struct integer_average){
        .wide_bytes = fits_double ? sizeof(double) : sizeof(wide_integer),
        .widen = casts[dtype][0],
        .add = fits_double ? kernels->table[MUSTER_F64][MUSTER_SUM] : add_wide,
        .divide = fits_double ? kernels->dividers[MUSTER_F64] : divide_wide,
        .narrow = casts[dtype][1],
    };
}
