/* Element-wise reductions. Every set of kernels gives the same bits, so ranks on different
 * processors agree; to that end a NaN result is always the same NaN. They assume the default
 * floating-point mode, which float_mode.h sets. */
#pragma once

#include "common/tensor/dtype.h"

/* out[i] = a[i] op b[i]. `out` may be `a` or `b`, but may not otherwise overlap them. Nothing needs
 * to be aligned. */
typedef void kernel(void *out, const void *a, const void *b, size_t count);

/* data[i] /= divisor, which turns a sum into an average. */
typedef void divider(void *data, size_t count, uint32_t divisor);

/* Between a 16-bit floating-point type and float. The two may not overlap. */
typedef void converter(void *to, const void *from, size_t count);

/* Like memcpy, for a target that will not be read soon. It writes past the caches, which spares
 * them from fetching the lines that it overwrites. */
typedef void uncached_copier(void *to, const void *from, size_t size);

/* The kernels for one instruction set. Entries that make no sense are NULL. The kernel for
 * MUSTER_AVG is that for the sum. */
struct kernel_set {
    const char *name;
    kernel *table[DTYPE_END][REDUCTION_END];
    divider *dividers[DTYPE_END];
    converter *wideners[DTYPE_END];
    converter *narrowers[DTYPE_END];
    uncached_copier *copy_uncached;
};

/* Returns NULL if the type has no such reduction. */
static inline kernel *kernel_find(const struct kernel_set *set, muster_dtype dtype, muster_op op)
{
    const bool is_known = dtype > 0 && dtype < DTYPE_END && op > 0 && op < REDUCTION_END;
    return is_known ? set->table[dtype][op] : NULL;
}
