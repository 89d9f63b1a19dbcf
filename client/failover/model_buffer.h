/* A model in the client's memory, and loading and saving one as a safetensors file. */
#pragma once

#include <muster/model.h>

#include "common/tensor/layout.h"

/* `model` comes first, so a muster_model that the library gave out can be cast back to its
 * buffer. */
struct model_buffer {
    muster_model model;
    struct layout layout;
    struct arena arena;
    uint8_t *elements;
    uint64_t federation; /* The federation's id, if the model came from a server. */
};

/* Allocates the tensors that the buffer's `layout` describes, which must be complete. */
muster_status model_buffer_allocate(struct model_buffer *model_buffer, muster_error *error);

/* Returns an empty buffer, or NULL if memory ran out. */
struct model_buffer *model_buffer_new(void);
void model_buffer_free(struct model_buffer *model_buffer);

muster_status model_buffer_load(const char *path, struct model_buffer **out, muster_error *error);

/* Writes a safetensors file, which replaces `path` atomically. */
muster_status model_buffer_save(const char *path, const muster_tensor *tensors, size_t count,
                                const char *metadata, muster_error *error);

/* Checks a caller's tensors, and makes their layout. Call layout_fini even after a failure. */
muster_status model_buffer_describe(const muster_tensor *tensors, size_t count,
                                    const char *metadata, struct layout *out, muster_error *error);
