/* Which of a model's tensors are weights, which are buffers, and which are left alone.
 *
 * Weights get the plan's optimiser. Buffers are statistics and counters, and get the plain mean:
 * momentum would carry a variance below zero. Excluded tensors never leave the clients. */
#pragma once

#include "common/federated/plan.h"

/* Sets `is_excluded` and `is_buffer`. A pattern that matches nothing, or a model with nothing to
 * average, gives MUSTER_INVALID_ARGUMENT; every tensor is marked even then. */
muster_status tensor_roles_mark(const struct plan *plan, struct layout *layout,
                                muster_error *error);

/* Whether the tensor is a buffer that must not be negative. */
bool tensor_roles_is_variance(const struct tensor_spec *spec);
