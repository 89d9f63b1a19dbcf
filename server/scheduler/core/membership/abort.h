/* The Abort and AbortJob calls, which fail a communicator, a group or a whole run on purpose. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

struct abort_request {
    uint64_t communicator_id; /* 0 means the whole job, unless `key` is set. */
    const char *message;
    muster_status status;
    int32_t reason;
    bool has_rank;
    int32_t rank;
    int32_t device;
    const char *key; /* The group to abort instead of a communicator. May be NULL or empty. */
};

/* Handles a node's Abort. *out is the first cause, which may be an earlier failure than this
 * one. */
muster_status scheduler_abort(struct node *node, const struct abort_request *stated,
                              const struct cause **out, muster_error *error);

/* Handles an operator's AbortJob. Aborting a run that has failed succeeds and does nothing. */
muster_status scheduler_abort_job(struct run *run, const char *reason, muster_error *error);
