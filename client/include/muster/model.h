/* Named tensors in memory, and safetensors files of them. */
#ifndef MUSTER_MODEL_H
#define MUSTER_MODEL_H

#include <muster/tensor.h>
#include <muster/version.h>
#include <stddef.h>

/* This one never grows, so it may be put in arrays. */
typedef struct muster_tensor {
    const char *name;   /* 1 to 200 bytes of UTF-8. */
    muster_dtype dtype; /* MUSTER_I8 to MUSTER_F64. */
    size_t dimensions;
    const uint64_t *shape;
    void *data;          /* Row-major. */
    size_t count;        /* Of elements. The library fills this in, and never reads it. */
    int32_t is_boolean;  /* Its elements are MUSTER_U8, and a file calls them BOOL. */
    int32_t is_excluded; /* A federation does not average it, so an update leaves it out. */
} muster_tensor;

/* Only the library makes one, and later releases may add fields at the end. The caller may change
 * the elements, which are aligned. No string is NULL. */
typedef struct muster_model {
    const muster_tensor *tensors;
    size_t count;
    const char *metadata; /* A safetensors file's own, as a JSON object; or empty. */

    /* The rest is empty or 0 unless it came from a server. */
    const char *name;            /* The plan's. */
    const char *hyperparameters; /* A JSON object. */
    uint64_t instance;
    uint64_t iteration; /* The one under way; for a published model, the one that made it. */
    uint64_t iterations;
    uint64_t attempt; /* Names this try at the iteration, in what is sent back. */
    /* The plan's secure_aggregation and differential_privacy, as a JSON object; or empty. */
    const char *terms;
} muster_model;

/* On failure *out is NULL. */
MUSTER_API muster_status muster_model_load(const char *path, muster_model **out,
                                           muster_error *error);

/* Up to 4096 tensors. The file appears whole or not at all. `metadata` is a JSON object of strings,
 * or NULL. */
MUSTER_API muster_status muster_model_save(const char *path, const muster_tensor *tensors,
                                           size_t count, const char *metadata, muster_error *error);

/* NULL if it has none of that name. */
MUSTER_API const muster_tensor *muster_model_find(const muster_model *model, const char *name);

/* The hyperparameter of that name if it is a number, and otherwise the fallback. */
MUSTER_API double muster_model_number(const muster_model *model, const char *name, double fallback);

/* Accepts NULL. */
MUSTER_API void muster_model_free(muster_model *model);

#endif
