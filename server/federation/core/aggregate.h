/* The weighted sum of an attempt's updates. */
#pragma once

#include "server/federation/core/model.h"

/* A zeroed one is empty. It takes 8 bytes for each element of the model. */
struct aggregate {
    double *sums;    /* Of the values; but for an integer tensor, of its changes from the model. */
    double *weights; /* By tensor. Where one is 0, the sums are not yet written. */
    uint64_t elements;
    size_t tensors;
    struct aggregate_room *room;
};

/* Empties it, for a model of that layout. */
muster_status aggregate_reset(struct aggregate *aggregate, const struct layout *layout,
                              muster_error *error);
void aggregate_fini(struct aggregate *aggregate);

/* The update's layout is part of the base's. After a failure the aggregate must be reset. */
muster_status aggregate_add(struct aggregate *aggregate, const struct model *base,
                            const struct model *update, double weight, muster_error *error);

/* A collective, after which each has the sum of all. The world may be NULL. */
muster_status aggregate_combine(struct aggregate *aggregate, const struct layout *layout,
                                muster_comm *world, muster_error *error);
