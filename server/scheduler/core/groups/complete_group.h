/* The CompleteGroup call, with which a node joins a group's next generation, and the ReportDone
 * call that may follow it. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"

/* Answers through the `group_formed` effect. A retry with the same request id gets the same
 * generation. */
muster_status scheduler_complete_group(struct node *node, const struct group_request *request,
                                       void *caller, struct waiter **out, muster_error *error);

/* Notes that the node has committed a step in this communicator, which a change of size may be
 * waiting for. */
void scheduler_report_done(struct node *node, uint64_t communicator_id);
