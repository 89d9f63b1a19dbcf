/* The names, types and shapes of a model's tensors, whose elements lie one after another. */
#pragma once

#include "common/base/arena.h"
#include "common/base/error.h"
#include "common/base/index.h"
#include "common/tensor/dtype.h"

struct tensor_spec {
    muster_dtype dtype;
    bool is_boolean; /* Its elements are MUSTER_U8. */
    bool is_excluded;
    size_t position;
    size_t dimensions;
    const uint64_t *shape;
    uint64_t count;
    uint64_t first;  /* How many elements come before it, */
    uint64_t offset; /* and how many bytes. */
    char name[];
};

/* A zeroed one may be given to layout_fini. */
struct layout {
    struct tensor_spec **specs;
    size_t count;
    size_t capacity;
    uint64_t elements;
    uint64_t bytes;
    const char *metadata; /* A JSON object, or empty. */
    struct index by_name;
    struct arena arena;
};

muster_status layout_init(struct layout *layout, size_t capacity, const char *metadata,
                          muster_error *error);
void layout_fini(struct layout *layout);
muster_status layout_copy(struct layout *to, const struct layout *from, muster_error *error);

/* `type` is spelled as in safetensors. Errors name the tensor. */
muster_status layout_add(struct layout *layout, const char *name, const char *type,
                         const uint64_t *shape, size_t dimensions, muster_error *error);

struct tensor_spec *layout_find(const struct layout *layout, const char *name);

/* Refuses a tensor of `part` that `whole` lacks, or has with another type or shape. */
muster_status layout_check_part(const struct layout *whole, const struct layout *part,
                                muster_error *error);

/* "F32". Empty for a type that models cannot have. */
const char *layout_type_name(muster_dtype dtype, bool is_boolean);

static inline uint64_t tensor_spec_bytes(const struct tensor_spec *spec)
{
    return spec->count * dtype_size(spec->dtype);
}
