/* The Register call, which decides whether a node joins its job's live run or starts the next.
 * admission.h then adds the node to that run. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Refuses the id of a run that a later run has superseded. */
muster_status register_check_run_id(const struct job *job, const char *run_id, muster_error *error);

/* Fills in the request's defaults and its job, and checks it. */
muster_status registration_complete(struct registration *request, muster_error *error);

/* Gives the node, which is valid until the next scheduler_advance or scheduler_register. A retry by
 * the same incarnation gets the same node. MUSTER_UNAVAILABLE means that the node belongs to the
 * job's next run, and should try again. */
muster_status scheduler_register(struct scheduler *scheduler, const struct registration *stated,
                                 struct node **out, muster_error *error);
