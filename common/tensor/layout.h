/* The names, types and shapes of a model's tensors, whose elements lie one after another. */
#pragma once

#include "common/base/arena.h"
#include "common/base/error.h"
#include "common/base/index.h"
#include "common/tensor/dtype.h"

struct tensor_spec {
    muster_dtype dtype;
    bool is_boolean; /* The elements are booleans, stored as MUSTER_U8. */
    bool is_excluded;
    bool is_buffer; /* A statistic or a counter, which is averaged but not trained. Never excluded.
                     */
    muster_dtype narrow_dtype; /* If this F32 tensor stands for a narrow one, that one's type. */
    size_t position;
    size_t dimensions;
    const uint64_t *shape;
    uint64_t count;
    uint64_t first;  /* How many elements come before this tensor. */
    uint64_t offset; /* How many bytes come before this tensor. */
    char name[];
};

/* A zeroed layout may be passed to layout_fini. */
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

/* Copies the layout, with F32 in place of each narrow type. */
muster_status layout_widen(struct layout *to, const struct layout *from, muster_error *error);

/* Appends a tensor. `type` is spelled as in safetensors. Errors name the tensor. */
muster_status layout_add(struct layout *layout, const char *name, const char *type,
                         const uint64_t *shape, size_t dimensions, muster_error *error);

struct tensor_spec *layout_find(const struct layout *layout, const char *name);

/* Refuses a tensor of `part` that `whole` lacks, or has with another type or shape. F32 may stand
 * for a narrow type. */
muster_status layout_check_part(const struct layout *whole, const struct layout *part,
                                muster_error *error);

/* Counts the elements of the tensors that have `is_buffer` set. */
uint64_t layout_count_buffer_elements(const struct layout *layout);

/* Returns the type's name in safetensors, such as "F32", or "" for a type that models cannot
 * have. */
const char *layout_type_name(muster_dtype dtype, bool is_boolean);

/* Refuses NaN, infinity and what would overflow the type `kept_as`, in a piece of the tensor that
 * starts at element `first`. */
muster_status tensor_spec_check(const struct tensor_spec *spec, muster_dtype kept_as,
                                uint64_t first, const void *piece, size_t count,
                                muster_error *error);

static inline uint64_t tensor_spec_bytes(const struct tensor_spec *spec)
{
    return spec->count * dtype_size(spec->dtype);
}
