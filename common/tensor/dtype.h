/* Facts about element types and reductions. */
#pragma once

#include <muster/tensor.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    DTYPE_END = MUSTER_CUSTOM + 1,
    REDUCTION_END = MUSTER_AVG + 1
};

/* The reductions' names, from the value 1 upwards, ending in NULL. */
extern const char *const reduction_names[];

/* Returns an element's size in bytes, or 0 for MUSTER_CUSTOM and for a value that is not a type. */
size_t dtype_size(muster_dtype dtype);

/* This and reduction_name return "" for a value that has no name. */
const char *dtype_name(muster_dtype dtype);
const char *reduction_name(muster_op op);
