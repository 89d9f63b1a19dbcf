/* Checking what a node states when it registers: that it is valid in itself, and that it agrees
 * with the node's job. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Refuses a request that is invalid whatever its job, or that its certificate does not allow. */
muster_status registration_check(const struct registration *request, muster_error *error);

/* Refuses a node that states other settings than the run has. */
muster_status registration_check_agreement(const struct run *run,
                                           const struct registration *request, muster_error *error);

/* Refuses a node that states other settings than these, which no run has yet. */
muster_status registration_check_settings(const char *job, const struct job_settings *settings,
                                          const struct registration *request, muster_error *error);

/* Gives the settings of the run that this node would start, with defaults for those that it leaves
 * unstated. */
muster_status registration_resolve_settings(const struct registration *request,
                                            struct job_settings *out, muster_error *error);

/* Refuses a node whose role or rank a job with these settings does not have. */
muster_status registration_check_fit(const char *job, const struct job_settings *settings,
                                     const struct registration *request, muster_error *error);
