/* A model in memory, to and from layouts and files. */
#pragma once

#include <muster/model.h>

#include "common/tensor/layout.h"

struct model_buffer {
    muster_model model;
    struct layout layout;
    struct arena arena;
    uint8_t *elements;
    uint64_t federation; /* From a server. */
};

/* Gives room to the tensors of parcel->layout, which is filled in by then. */
muster_status model_buffer_allocate(struct model_buffer *model_buffer, muster_error *error);

/* An empty one, or NULL. */
struct model_buffer *model_buffer_new(void);
void model_buffer_free(struct model_buffer *model_buffer);

muster_status model_buffer_load(const char *path, struct model_buffer **out, muster_error *error);
muster_status model_buffer_save(const char *path, const muster_tensor *tensors, size_t count,
                                const char *metadata, muster_error *error);

/* Checks a caller's tensors. The caller ends the layout, even after a failure. */
muster_status model_buffer_describe(const muster_tensor *tensors, size_t count,
                                    const char *metadata, struct layout *out, muster_error *error);
