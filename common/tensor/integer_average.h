/* Averages of integers. The average always fits the type, but the sum behind it may not, so the
 * elements travel and add in a wider type, in which every sum over a group's ranks is exact. */
#pragma once

#include "common/tensor/kernel.h"

struct integer_average {
    size_t wide_bytes;
    converter *widen;
    kernel *add;
    divider *divide;
    converter *narrow; /* It rounds towards zero. */
};

/* `dtype` is an integer type. */
struct integer_average integer_average_of(const struct kernel_set *kernels, muster_dtype dtype);
