/* Converting layouts to and from the federation's Tensor messages. */
#pragma once

#include "common/tensor/layout.h"
#include "muster/v1/federation.pb-c.h"

/* Returns messages that live in the arena and point into the layout, or NULL if memory ran out. */
Muster__V1__Tensor **tensors_of_layout(const struct layout *layout, struct arena *arena);

/* Builds a layout from Tensor messages. A tensor that states no type takes its type and shape from
 * `known`, which may be NULL. If such a tensor has a narrow floating-point type and comes as
 * `values`, it is read as F32. Call layout_fini even after a failure. */
muster_status tensors_to_layout(Muster__V1__Tensor *const *tensors, size_t count,
                                const char *metadata, const struct layout *known,
                                struct layout *out, muster_error *error);
