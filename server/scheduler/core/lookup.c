#include "server/scheduler/core/lookup.h"

#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/text.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/model/launcher_data.h"

muster_status scheduler_choose_job(const struct identity *identity, const char *named,
                                   const char **out, muster_error *error)
{
    *out = named[0] != '\0' ? named : identity->job;
    if ((*out)[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "job is missing");
    if (identity->job[0] != '\0' && strcmp(identity->job, *out) != 0)
        return error_set(
            error, MUSTER_PERMISSION_DENIED,
            "the certificate is confined to job \"%s\", so it cannot act in job \"%.128s\"",
            identity->job, *out);
    return text_check_name("job", *out, LIMIT_NAME_BYTES, error);
}

const struct list *scheduler_jobs(const struct scheduler *scheduler)
{
    return &scheduler->jobs;
}

muster_status scheduler_find_run(const struct scheduler *scheduler, const struct identity *identity,
                                 const char *job_name, const char *run_id, struct run **out,
                                 muster_error *error)
{
    const muster_status status = scheduler_choose_job(identity, job_name, &job_name, error);
    if (status != MUSTER_OK)
        return status;
    const struct job *job = INDEX_FIND(&scheduler->jobs_by_name, job_name, struct job, name);
    const struct rendezvous *rendezvous = rendezvous_find(scheduler, job_name);
    if (job == NULL && rendezvous != NULL && rendezvous->waiting_count > 0)
        return error_set(error, MUSTER_NOT_FOUND,
                         "there is no job \"%s\" yet: %zu of its launchers %s for the rest",
                         job_name, rendezvous->waiting_count,
                         rendezvous->waiting_count == 1 ? "waits" : "wait");
    if (job == NULL)
        return error_set(error, MUSTER_NOT_FOUND, "there is no job \"%s\"", job_name);

    *out = run_id[0] == '\0' ? list_last(&job->runs) : job_find_run(job, run_id);
    if (*out != NULL)
        return MUSTER_OK;
    return error_set(error, MUSTER_NOT_FOUND, "job \"%s\" has no run \"%.128s\"", job_name, run_id);
}
