/* The step from an aggregate to the next model.
 *
 * Beside the model, a server keeps the optimiser's state in a file of F64 tensors, each as long as
 * the whole model: the moments that the optimiser has, and the remainders if the model has narrow
 * tensors. A remainder is what was lost when an element was rounded to its type. It is added to the
 * next step, so changes that are too small for the type add up until they show. */
#pragma once

#include "server/federation/core/aggregate.h"
#include "server/federation/core/federation_state.h"

/* The next model before it is published. Both files are drafts, which the caller releases even
 * after a failure. */
struct candidate {
    struct model *model;
    struct model *moments; /* The optimiser's state, or NULL if there is none. */
};

/* Runs the plan's optimiser on the aggregate. A result that is not finite gives
 * MUSTER_INVALID_ARGUMENT. */
muster_status model_step_take(const struct aggregate *aggregate,
                              const struct federation_state *state,
                              const struct state_dir *state_dir, struct candidate *out,
                              muster_error *error);

/* Overwrites the candidate's tensors with those that a trusted worker has pushed. */
muster_status model_step_replace(const struct candidate *candidate, const struct model *weights,
                                 muster_error *error);

/* Makes the optimiser state with which a new instance goes on from the latest model: its
 * remainders, but no moments. *out is NULL if there are no remainders. */
muster_status model_step_keep_remainders(const struct federation_state *state,
                                         const struct state_dir *state_dir, struct model **out,
                                         muster_error *error);
