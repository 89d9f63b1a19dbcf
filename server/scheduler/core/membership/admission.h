/* Deciding whether a run takes a node that registers, and which node it replaces. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Starts a run with this node as its first. */
muster_status admission_start_run(struct scheduler *scheduler, const struct registration *stated,
                                  struct node **out, muster_error *error);

/* Checks whether the run would take this launcher's processes if it had slots for them.
 * MUSTER_UNAVAILABLE means that they belong to the next run. */
muster_status admission_check_launcher(const struct run *run, const struct registration *request,
                                       muster_error *error);

/* Adds the node to a live run. An earlier process with the same id is lost; if that ends the run,
 * the node starts the next. */
muster_status admission_join(struct run *run, const struct registration *request, struct node **out,
                             muster_error *error);
