/* The weighted sum of an attempt's updates. */
#pragma once

#include "server/federation/core/model.h"

/* A zeroed aggregate is empty. It takes 8 bytes for each element of the model. */
struct aggregate {
    /* Sums of the values. For an integer tensor, sums of the changes from the model. */
    double *sums;
    /* The total weight for each tensor. While it is 0, that tensor's sums are uninitialised. */
    double *weights;
    uint64_t elements;
    size_t tensors;
    struct aggregate_scratch *scratch;
};

/* Empties the aggregate, and sizes it for a model of that layout. */
muster_status aggregate_reset(struct aggregate *aggregate, const struct layout *layout,
                              muster_error *error);
void aggregate_fini(struct aggregate *aggregate);

/* Adds an update whose tensors are among those of `base`, the published model. After a failure the
 * aggregate must be reset. */
muster_status aggregate_add(struct aggregate *aggregate, const struct model *base,
                            const struct model *update, double weight, muster_error *error);

/* A collective, after which every server has the sum of all servers' aggregates. The world may be
 * NULL. */
muster_status aggregate_combine(struct aggregate *aggregate, const struct layout *layout,
                                muster_comm *world, muster_error *error);
