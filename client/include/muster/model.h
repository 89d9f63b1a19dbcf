/* Named tensors in memory, and safetensors files of them. */
#ifndef MUSTER_MODEL_H
#define MUSTER_MODEL_H

#include <muster/tensor.h>
#include <muster/version.h>
#include <stddef.h>

/* One named tensor. This struct never grows, so it may be put in arrays. */
typedef struct muster_tensor {
    /* The name, which is 1 to 200 bytes of UTF-8. */
    const char *name;
    /* The type of the elements, from MUSTER_I8 to MUSTER_F64. */
    muster_dtype dtype;
    /* How many items `shape` has. */
    size_t dimensions;
    /* The length of each dimension. */
    const uint64_t *shape;
    /* The elements, in row-major order. */
    void *data;
    /* The number of elements. The library fills this in, and never reads it. */
    size_t count;
    /* Whether a file calls the elements BOOL. In memory they are MUSTER_U8. */
    int32_t is_boolean;
    /* Whether a federation leaves this tensor out of its average, so that an update omits it. */
    int32_t is_excluded;
} muster_tensor;

/* A set of tensors. Only the library makes one, and later releases may add fields at the end. The
 * caller may change the elements, which are aligned. No string is NULL. The fields after `metadata`
 * are empty or 0 unless the model came from a server. */
typedef struct muster_model {
    /* The model's tensors. */
    const muster_tensor *tensors;
    /* How many tensors there are. */
    size_t count;
    /* A safetensors file's own metadata as a JSON object, or empty. */
    const char *metadata;

    /* The plan's name. */
    const char *name;
    /* The plan's hyperparameters, as a JSON object. */
    const char *hyperparameters;
    /* The number of the federated instance. */
    uint64_t instance;
    /* The iteration under way. For a published model, it is the one that made the model. */
    uint64_t iteration;
    /* How many iterations the plan has. */
    uint64_t iterations;
    /* Identifies this try at the iteration. Pass it back with the update. */
    uint64_t attempt;
    /* The plan's secure_aggregation and differential_privacy, as a JSON object; or empty. */
    const char *terms;
} muster_model;

/* Reads a safetensors file. On failure *out is NULL. */
MUSTER_API muster_status muster_model_load(const char *path, muster_model **out,
                                           muster_error *error);

/* Writes up to 4096 tensors to a safetensors file, which appears whole or not at all. `metadata` is
 * a JSON object of strings, or NULL. */
MUSTER_API muster_status muster_model_save(const char *path, const muster_tensor *tensors,
                                           size_t count, const char *metadata, muster_error *error);

/* Gives the model's tensor of that name, or NULL. */
MUSTER_API const muster_tensor *muster_model_find(const muster_model *model, const char *name);

/* Gives the hyperparameter of that name if it is a number, and otherwise the fallback. */
MUSTER_API double muster_model_number(const muster_model *model, const char *name, double fallback);

/* Frees a model and its tensors. Accepts NULL. */
MUSTER_API void muster_model_free(muster_model *model);

#endif
