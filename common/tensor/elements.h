/* A model's elements, to and from f64. They need no alignment. */
#pragma once

#include "common/tensor/dtype.h"

static inline bool dtype_is_floating(muster_dtype dtype)
{
    return dtype >= MUSTER_F16 && dtype <= MUSTER_F64;
}

void elements_widen(muster_dtype dtype, const void *from, double *to, size_t count);

/* Rounds to nearest, ties to even. Integers stop at the ends of their range. */
void elements_narrow(muster_dtype dtype, const double *from, void *to, size_t count);

/* The index of the first that is NaN or infinite, or `count`. */
size_t elements_find_flaw(muster_dtype dtype, const void *from, size_t count);

/* "NaN" or "infinite", for one such element. */
const char *elements_name_flaw(muster_dtype dtype, const void *element);
