#include "common/tensor/dtype.h"

static const char *const dtype_names[DTYPE_END] = {"i8",  "u8",  "i16",         "u16",   "i32",
                                                   "u32", "i64", "u64",         "f16",   "bf16",
                                                   "f32", "f64", "long double", "custom"};
const char *const reduction_names[REDUCTION_END] = {"sum",  "prod", "min",  "max",
                                                    "band", "bor",  "bxor", "avg"};

size_t dtype_size(muster_dtype dtype)
{
    static const uint8_t sizes[DTYPE_END] = {0, 1, 1, 2, 2, 4, 4,
                                             8, 8, 2, 2, 4, 8, sizeof(long double)};
    return dtype > 0 && dtype < DTYPE_END ? sizes[dtype] : 0;
}

const char *dtype_name(muster_dtype dtype)
{
    return dtype > 0 && dtype < DTYPE_END ? dtype_names[dtype - 1] : "";
}

const char *reduction_name(muster_op op)
{
    return op > 0 && op < REDUCTION_END ? reduction_names[op - 1] : "";
}
