/* Converts a model's elements to and from f64. The elements need no alignment. */
#pragma once

#include "common/tensor/dtype.h"

static inline bool dtype_is_floating(muster_dtype dtype)
{
    return dtype >= MUSTER_F16 && dtype <= MUSTER_F64;
}

/* Whether the type is too coarse to hold the small changes that training makes. */
static inline bool dtype_is_narrow(muster_dtype dtype)
{
    return dtype == MUSTER_F16 || dtype == MUSTER_BF16;
}

void elements_widen(muster_dtype dtype, const void *from, double *to, size_t count);

/* Converts from f64, rounding to nearest with ties to even. Integers saturate. */
void elements_narrow(muster_dtype dtype, const double *from, void *to, size_t count);

/* Converts between two floating-point types, or copies if the types are the same. */
void elements_convert(muster_dtype from_dtype, const void *from, muster_dtype to_dtype, void *to,
                      size_t count);

/* out = after - before. Integers are subtracted before they are converted, so that a small change
 * to a large one is exact. The two types are the same unless both are floating. */
void elements_subtract(muster_dtype after_dtype, const void *after, muster_dtype before_dtype,
                       const void *before, double *out, size_t count);

/* Adds changes to elements, rounding as elements_narrow does. It is exact for large integers too.
 */
void elements_add(muster_dtype dtype, void *elements, const double *changes, size_t count);

/* The index of the first F32 element that would be infinite in that narrow type, or `count`. */
size_t elements_find_overflow(muster_dtype narrow_dtype, const void *from, size_t count);

/* The index of the first element that is NaN or infinite, or `count`. */
size_t elements_find_flaw(muster_dtype dtype, const void *from, size_t count);

/* Returns "NaN" or "infinite", for an element that elements_find_flaw found. */
const char *elements_name_flaw(muster_dtype dtype, const void *element);
