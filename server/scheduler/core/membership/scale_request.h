/* The ScaleJob and CancelScaling calls: checking what an operator asks for, and starting it.
 * scaling.h carries the change through. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

struct scale_request {
    int64_t sizes[ROLE_END]; /* The new size of each role, or UNSTATED. */
    const char *const *node_ids;
    size_t node_count;
    int64_t timeout_ms;
};

/* *sequence is the sequence number of the event that started the change, or 0 if there was nothing
 * to do. Asking again for the change that is under way succeeds. */
muster_status scheduler_scale(struct run *run, const struct scale_request *request,
                              uint64_t *sequence, muster_error *error);

/* Rolls the change back, unless it is a scale-in that has been applied. */
muster_status scheduler_cancel_scaling(struct run *run, muster_error *error);
