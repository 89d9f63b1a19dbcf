/* The weighted sum of an attempt's updates, and the step from that to the next model. */
#pragma once

#include "server/federation/ledger.h"

/* A zeroed one is empty. It takes 8 bytes for each element of the model. */
struct aggregate {
    double *sums;
    double *weights; /* By tensor. Where one is 0, the sums are not yet written. */
    uint64_t elements;
    size_t tensors;
    struct aggregate_room *room;
};

/* Empties it, for a model of that layout. */
muster_status aggregate_reset(struct aggregate *aggregate, const struct layout *layout,
                              muster_error *error);
void aggregate_fini(struct aggregate *aggregate);

/* The update's layout is part of the model's. After a failure it must be reset. */
muster_status aggregate_add(struct aggregate *aggregate, const struct layout *layout,
                            const struct model *update, double weight, muster_error *error);

/* A collective, after which each has the sum of all. The world may be NULL. */
muster_status aggregate_combine(struct aggregate *aggregate, const struct layout *layout,
                                muster_comm *world, muster_error *error);

/* Drafts, which the caller releases even after a failure. There are no moments under averaging. */
struct candidate {
    struct model *model;
    struct model *moments;
};

/* Runs the ledger's optimiser. A result that is not finite gives MUSTER_INVALID_ARGUMENT. */
muster_status aggregate_step(struct aggregate *aggregate, const struct ledger *ledger,
                             const struct workshop *workshop, struct candidate *out,
                             muster_error *error);
