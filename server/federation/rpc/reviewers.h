/* Who may review an aggregate in hybrid mode: admins, certificates that are confined to this
 * server's job, and the certificates with which that job's nodes have joined it. */
#pragma once

#include "common/base/error.h"
#include "server/federation/rpc/fl_call.h"

/* Calls `allowed`, at once or after asking the scheduler, if the caller may review aggregates.
 * Otherwise it ends the call. */
void reviewers_check(struct fl_call *call, void (*allowed)(struct fl_call *call));

/* The callback of the service's `job_nodes`. Its context is the service. */
void reviewers_on_look_up(void *context, const muster_error *error);
