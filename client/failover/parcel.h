/* A model in memory, to and from layouts and files. */
#pragma once

#include <muster/model.h>

#include "common/tensor/layout.h"

struct parcel {
    muster_model model;
    struct layout layout;
    struct arena arena;
    uint8_t *elements;
    uint64_t federation; /* From a server. */
};

/* Gives room to the tensors of parcel->layout, which is filled in by then. */
muster_status parcel_make_room(struct parcel *parcel, muster_error *error);

/* An empty one, or NULL. */
struct parcel *parcel_new(void);
void parcel_free(struct parcel *parcel);

muster_status parcel_load(const char *path, struct parcel **out, muster_error *error);
muster_status parcel_save(const char *path, const muster_tensor *tensors, size_t count,
                          const char *metadata, muster_error *error);

/* Checks a caller's tensors. The caller ends the layout, even after a failure. */
muster_status parcel_describe(const muster_tensor *tensors, size_t count, const char *metadata,
                              struct layout *out, muster_error *error);
