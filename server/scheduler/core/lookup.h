/* Finding the job or the run that a request names, within what its certificate allows. */
#pragma once

#include "common/base/error.h"
#include "common/base/list.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Gives the job that a caller means. That is the job it names, which its certificate must allow, or
 * else the job to which the certificate is confined. */
muster_status scheduler_choose_job(const struct identity *identity, const char *named,
                                   const char **out, muster_error *error);

/* Returns the list of struct job, oldest first. */
const struct list *scheduler_jobs(const struct scheduler *scheduler);

/* An empty run id means the job's latest run. The run is valid until the next scheduler_advance or
 * scheduler_register. */
muster_status scheduler_find_run(const struct scheduler *scheduler, const struct identity *identity,
                                 const char *job_name, const char *run_id, struct run **out,
                                 muster_error *error);
