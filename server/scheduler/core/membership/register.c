#include "server/scheduler/core/membership/register.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/hash.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/membership/admission.h"
#include "server/scheduler/core/membership/register_checks.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_state.h"

/* Whether the node clearly means to start another run, for example because a launcher has just
 * started it for the first time. A run that has lost every node waits for replacements, but gives
 * way to such a node. */
static bool means_another_run(const struct run *run, const struct registration *request)
{
    struct job_settings settings;
    const bool is_new_launch = request->launcher_id[0] != '\0' && request->restarted_run[0] == '\0';
    return (is_new_launch || (request->run_id[0] != '\0' && !run_is_named(run, request->run_id)) ||
            registration_check_agreement(run, request, NULL) != MUSTER_OK) &&
           registration_resolve_settings(request, &settings, NULL) == MUSTER_OK;
}

static bool has_finished_in(const struct run *run, const char *launcher_id)
{
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->state == NODE_FINISHED && strcmp(node->process.launcher_id, launcher_id) == 0)
            return true;
    }
    return false;
}

/* Refuses a restarted process whose run has ended without it. Otherwise a process that was
 * restarted near the end would do the whole job again, alone. */
static muster_status check_not_late(const struct job *job, const struct registration *request,
                                    muster_error *error)
{
    const struct run *run = list_last(&job->runs);
    if (request->restarted_run[0] == '\0')
        return MUSTER_OK;
    while (run != NULL && !run_is_named(run, request->restarted_run))
        run = run->in_job.previous != NULL ? run->in_job.previous->item : NULL;
    if (run == NULL || run_is_live(run) || has_finished_in(run, request->launcher_id))
        return MUSTER_OK;
    if (run->state == RUN_FAILED)
        return run_check_live(run, error);
    return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_REMOVED, -1,
                       "node %s was restarted for run %s, which has finished without it",
                       request->node_id, run->unique_id);
}

static void supersede(struct run *run)
{
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, -1,
                "the run had lost all of its nodes when another began%s%s",
                run->causes.loss.error.status != MUSTER_OK ? "; first, " : "",
                run->causes.loss.error.message);
    run->is_superseded = true;
    run_fail(run, &cause);
}

muster_status register_check_run_id(const struct job *job, const char *run_id, muster_error *error)
{
    const struct run *latest = list_last(&job->runs);
    if (run_id[0] == '\0' || run_is_named(latest, run_id))
        return MUSTER_OK;
    LIST_EACH (const struct run, run, &job->runs, in_job) {
        if (run_is_named(run, run_id))
            return error_set(error, MUSTER_FAILED_PRECONDITION,
                             "run \"%s\" of job \"%s\" was superseded by run \"%s\"", run_id,
                             job->name, latest->unique_id);
    }
    return MUSTER_OK;
}

/* Returns the node if this request is a retry and its run failed before the first answer arrived.
 * The caller must then learn of the failure, and not start another run. */
static struct node *find_late_retry(const struct run *run, const struct registration *request)
{
    struct node *node = INDEX_FIND(&run->nodes_by_id, request->node_id, struct node, id);
    const bool is_retry = node != NULL && run->state == RUN_FAILED &&
                          request->incarnation[0] != '\0' &&
                          strcmp(node->incarnation, request->incarnation) == 0 &&
                          identity_equals(&node->identity, request->identity) &&
                          (request->run_id[0] == '\0' || run_is_named(run, request->run_id));
    return is_retry ? node : NULL;
}

/* Makes an id for a node that states none. It is derived from the incarnation if there is one, so
 * that a retry gets the same id. */
static void generate_id(struct scheduler *scheduler, const char *incarnation, name_text id)
{
    uint64_t hash = hash_bytes(HASH_START, incarnation, strlen(incarnation));
    if (incarnation[0] == '\0')
        scheduler->effects.random(scheduler->effects.context, (uint8_t *)&hash, sizeof hash);
    id[0] = '\0';
    text_append(id, sizeof(name_text), "node-%016" PRIx64, hash);
}

muster_status registration_complete(struct registration *request, muster_error *error)
{
    if (request->restarted_run == NULL)
        request->restarted_run = "";
    if (request->step_id == NULL)
        request->step_id = "";
    if (request->role == 0)
        request->role = ROLE_WORKER;
    if (request->join_timeout_ms == 0)
        request->join_timeout_ms = setting_default(SETTING_JOIN_TIMEOUT);
    const muster_status status =
        scheduler_choose_job(request->identity, request->job, &request->job, error);
    return status == MUSTER_OK ? registration_check(request, error) : status;
}

muster_status scheduler_register(struct scheduler *scheduler, const struct registration *stated,
                                 struct node **out, muster_error *error)
{
    struct registration request = *stated;
    muster_status status = registration_complete(&request, error);
    if (status == MUSTER_OK)
        status = reservation_apply(scheduler, &request, error);
    if (status != MUSTER_OK)
        return status;

    name_text generated;
    if (request.node_id[0] == '\0') {
        generate_id(scheduler, request.incarnation, generated);
        request.node_id = generated;
    }
    const struct job *job = INDEX_FIND(&scheduler->jobs_by_name, request.job, struct job, name);
    if (job == NULL)
        return admission_start_run(scheduler, &request, out, error);
    status = register_check_run_id(job, request.run_id, error);
    if (status == MUSTER_OK)
        status = check_not_late(job, &request, error);
    if (status != MUSTER_OK)
        return status;

    struct run *latest = list_last(&job->runs);
    if (run_is_live(latest) && latest->settings.on_failure != POLICY_ABORT &&
        run_is_deserted(latest, true) && means_another_run(latest, &request)) {
        if (!run_is_deserted(latest, false))
            return error_set(error, MUSTER_UNAVAILABLE,
                             "job \"%s\" is losing its last nodes; its next run must wait for that",
                             job->name);
        supersede(latest);
    }
    if (run_is_live(latest))
        return admission_join(latest, &request, out, error);
    *out = find_late_retry(latest, &request);
    return *out != NULL ? MUSTER_OK : admission_start_run(scheduler, &request, out, error);
}
