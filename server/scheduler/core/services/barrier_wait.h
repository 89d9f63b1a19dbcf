/* The Barrier call: waiting at a barrier, passing it, and failing when it can no longer be
 * passed. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"

/* Passes the barriers that are full, and refuses the waiters of those that can never be. */
void barriers_review(struct run *run);

/* Refuses the waiters of the barriers that needed this node, which has just lost its rank. */
void barriers_refuse(const struct node *gone, const muster_error *why);

/* Answers through the `passed` effect. A size of 0 means all ranks of the node's role. */
muster_status scheduler_barrier(const struct requester *requester, const char *name, int32_t size,
                                int64_t timeout_ms, void *caller, struct waiter **out,
                                muster_error *error);
