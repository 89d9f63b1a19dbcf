/* The Finish call, with which a node says that its work is done and waits for the others. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"

/* Answers through the `finished` effect when the run has finished, or at the timeout. A timeout of
 * 0 does not wait. */
muster_status scheduler_finish(struct node *node, int64_t timeout_ms, void *caller,
                               struct waiter **out, muster_error *error);
