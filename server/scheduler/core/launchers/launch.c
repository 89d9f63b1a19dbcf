#include "server/scheduler/core/launchers/launch.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/launchers/attempt.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/membership/register_checks.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

static muster_status check_restart_terms(const struct launch_request *request, muster_error *error)
{
    const struct restart_terms *terms = &request->restart;
    const struct registration *stated = &request->registration;
    if (terms->is_wanted && stated->settings.on_failure != POLICY_ABORT)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "restartTerms needs the policy abort");
    if (terms->number < 0 || terms->number > LIMIT_RESTARTS || terms->max_restarts < 0 ||
        terms->max_restarts > LIMIT_RESTARTS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "number and maxRestarts must be from 0 to %d", LIMIT_RESTARTS);
    if (terms->least_processes != 0 &&
        (terms->least_processes < 0 || terms->least_processes > stated->settings.workers ||
         stated->role != ROLE_WORKER ||
         (request->placement != NULL &&
          request->placement->world_size != stated->settings.workers)))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "leastProcesses is for workers; it must be from 0 to their number, "
                         "which must be the worldSize of a placement");
    if (request->attempt_id == NULL)
        return MUSTER_OK;
    if (!terms->is_wanted || request->attempt_id[0] == '\0' || request->attempt_size < 1 ||
        request->attempt_size > LIMIT_LAUNCHERS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "attempt needs restartTerms, an id, and a launcherCount from 1 to %d",
                         LIMIT_LAUNCHERS);
    return text_check_name("attempt's id", request->attempt_id, LIMIT_NAME_BYTES, error);
}

static muster_status check_request(const struct launch_request *request, muster_error *error)
{
    const struct registration *stated = &request->registration;
    if (request->process_count < 1 || request->process_count > LIMIT_LOCAL_RANKS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "processCount is %d; it must be from 1 to %d", request->process_count,
                         LIMIT_LOCAL_RANKS);
    if (stated->launcher_id[0] == '\0' || strchr(stated->launcher_id, '.') != NULL ||
        stated->node_id[0] == '\0' || stated->has_rank)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "registration needs a nodeId, a launcherId without a dot, and no rank");
    if (request->host_number < -1 || request->master_port < 0 || request->master_port > UINT16_MAX)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "hostNumber must not be negative, and masterPort must be a port");
    bool are_ranks_valid = request->rank_count == (size_t)request->process_count;
    for (size_t i = 0; i < request->rank_count; i++)
        are_ranks_valid &= request->ranks[i] >= 0;
    if (request->placement != NULL && !are_ranks_valid)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "placement needs a rank for each process, and none may be negative");
    return text_check_name("masterAddress", request->master_address, LIMIT_HOST_BYTES, error);
}

/* `previous` is the same launcher's entry from an earlier stream, or NULL. */
static muster_status check_room(const struct scheduler *scheduler,
                                const struct launch_request *request,
                                const struct launcher *previous, muster_error *error)
{
    const struct registration *stated = &request->registration;
    if (previous != NULL && (!identity_equals(&previous->identity, stated->identity) ||
                             strcmp(previous->rendezvous->job, stated->job) != 0 ||
                             previous->count != request->process_count))
        return error_set(error, MUSTER_ALREADY_EXISTS, "another launcher has the id %s",
                         stated->launcher_id);
    if (previous == NULL &&
        (scheduler->launcher_count >= LIMIT_LAUNCHERS ||
         scheduler->launched_processes + request->process_count > LIMIT_LIVE_NODES))
        return error_set(
            error, MUSTER_RESOURCE_EXHAUSTED,
            "the scheduler is at its limit of %d launchers, or of %d processes in them",
            LIMIT_LAUNCHERS, LIMIT_LIVE_NODES);
    return MUSTER_OK;
}

/* A new launcher takes its settings from the run or the launchers that came before it. */
static muster_status resolve_settings(const struct rendezvous *rendezvous,
                                      const struct launch_request *request,
                                      struct job_settings *out, muster_error *error)
{
    const struct registration *stated = &request->registration;
    const bool follows_launchers =
        rendezvous != NULL && request->placement == NULL && rendezvous_live_run(rendezvous) == NULL;
    const struct launcher *first = follows_launchers ? rendezvous_first_launcher(rendezvous) : NULL;
    if (first == NULL || (request->restart.is_wanted && first->attempt != NULL) ||
        (stated->run_id[0] != '\0' && strcmp(stated->run_id, first->run_id) != 0)) {
        /* A live run may have what this launcher leaves out. The review compares the two. */
        const muster_status status = registration_resolve_settings(stated, out, error);
        return status == MUSTER_FAILED_PRECONDITION ? MUSTER_OK : status;
    }
    *out = first->settings;
    const muster_status status = registration_check_settings(stated->job, out, stated, error);
    return status == MUSTER_OK ? registration_check_fit(stated->job, out, stated, error) : status;
}

static struct launcher *launcher_new(struct rendezvous *rendezvous,
                                     const struct launch_request *request)
{
    const struct registration *stated = &request->registration;
    struct launcher *launcher =
        calloc(1, sizeof *launcher + (size_t)request->process_count * sizeof *launcher->processes);
    if (launcher == NULL || !TEXT_COPY(launcher->id, stated->launcher_id) ||
        !index_add(&rendezvous->scheduler->launchers_by_id, launcher->id)) {
        free(launcher);
        return NULL;
    }
    text_append(launcher->prefix_key, sizeof launcher->prefix_key, "%s\t%s", stated->node_id,
                launcher->id);
    if (!index_add(&rendezvous->launchers_by_prefix, launcher->prefix_key)) {
        index_remove(&rendezvous->scheduler->launchers_by_id, launcher->id);
        free(launcher);
        return NULL;
    }
    text_append(launcher->host_key, sizeof launcher->host_key, "%d", request->host_number);
    launcher->rendezvous = rendezvous;
    launcher->identity = *stated->identity;
    launcher->role = (enum role)stated->role;
    launcher->stated = stated->settings;
    launcher->join_timeout_ms = stated->join_timeout_ms;
    launcher->host_number = request->host_number;
    launcher->own_master.port = request->master_port;
    launcher->count = request->process_count;
    launcher->restart = request->restart;
    TEXT_COPY(launcher->node_prefix, stated->node_id);
    TEXT_COPY(launcher->run_id, stated->run_id);
    TEXT_COPY(launcher->step_id, stated->step_id);
    TEXT_COPY(launcher->locality, stated->locality);
    TEXT_COPY(launcher->own_master.host, request->master_address);
    for (int32_t local = 0; local < launcher->count; local++)
        launcher->processes[local] = (struct launcher_process){.rank = -1, .ended_restarts = -1};

    rendezvous->arrived_ms = rendezvous_read_clock(rendezvous);
    launcher->deadline_ms = rendezvous->arrived_ms + launcher->join_timeout_ms;
    list_append(&rendezvous->launchers, &launcher->in_rendezvous, launcher);
    rendezvous->waiting_count++;
    rendezvous->scheduler->launcher_count++;
    rendezvous->scheduler->launched_processes += launcher->count;
    return launcher;
}

/* Rebuilds the entry of a launcher that was placed before, from what it states and from the run's
 * nodes. */
static void restore_placement(struct launcher *launcher, const struct launch_request *request)
{
    const struct run *run = rendezvous_latest_run(launcher->rendezvous);
    launcher->placement = *request->placement;
    for (int32_t local = 0; local < launcher->count; local++)
        launcher->processes[local].rank = request->ranks[local];
    launcher_set_state(launcher, LAUNCHER_CURRENT);
    if (run == NULL)
        return;

    LAUNCHER_EACH_NODE (node, run, launcher->id, &launcher->identity) {
        struct launcher_process *process = launcher_find_process(launcher, node->id);
        if (process != NULL)
            process->joined_run = run->number;
        launcher->has_own_ids |= process == NULL;
        launcher->settings = run->settings;
        if (!run_is_live(run))
            launcher_set_state(launcher, LAUNCHER_FORMER);
    }
}

/* A launcher that has the same node ids as an earlier one replaces it, just as its processes will
 * replace the earlier one's. */
static void replace_same_prefix(struct launcher *launcher)
{
    muster_error replaced;
    error_set(&replaced, MUSTER_ABORTED, "another launcher has come with the node id %s",
              launcher->node_prefix);
    const struct index *index = &launcher->rendezvous->launchers_by_prefix;
    char prefix[sizeof(name_text) + 1] = "";
    text_append(prefix, sizeof prefix, "%s\t", launcher->node_prefix);
    for (struct launcher *other = INDEX_NEXT(index, prefix, "", struct launcher, prefix_key), *next;
         other != NULL; other = next) {
        next = INDEX_NEXT(index, prefix, other->prefix_key, struct launcher, prefix_key);
        if (other == launcher || !identity_equals(&other->identity, &launcher->identity) ||
            strcmp(other->run_id, launcher->run_id) != 0)
            continue;
        if (other->state == LAUNCHER_WAITING)
            launcher_end(other, &replaced);
        else
            launcher_set_state(other, LAUNCHER_FORMER);
    }
}

muster_status scheduler_launch(struct scheduler *scheduler, const struct launch_request *stated,
                               void *caller, struct launcher **out, muster_error *error)
{
    struct launch_request request = *stated;
    muster_status status = registration_complete(&request.registration, error);
    if (status == MUSTER_OK)
        status = check_request(&request, error);
    if (status == MUSTER_OK)
        status = check_restart_terms(&request, error);
    if (status != MUSTER_OK)
        return status;

    const char *job = request.registration.job;
    struct launcher *launcher = INDEX_FIND(&scheduler->launchers_by_id,
                                           request.registration.launcher_id, struct launcher, id);
    struct job_settings settings;
    status = check_room(scheduler, &request, launcher, error);
    if (status == MUSTER_OK && launcher == NULL)
        status = resolve_settings(rendezvous_find(scheduler, job), &request, &settings, error);
    if (status != MUSTER_OK)
        return status;

    if (launcher != NULL) {
        muster_error superseded;
        error_set(&superseded, MUSTER_ABORTED, "the launcher opened another stream");
        scheduler->effects.ended(scheduler->effects.context, launcher->caller, &superseded);
    } else {
        struct rendezvous *rendezvous = rendezvous_find_or_add(scheduler, job);
        launcher = rendezvous != NULL ? launcher_new(rendezvous, &request) : NULL;
        if (launcher == NULL)
            return error_no_memory(error);
        launcher->settings = settings;
        if (request.placement != NULL) {
            restore_placement(launcher, &request);
        } else {
            replace_same_prefix(launcher);
            attempt_note_arrival(launcher);
        }
        if (request.attempt_id != NULL &&
            !attempt_restore(launcher, request.attempt_id, request.attempt_size)) {
            scheduler_close_launcher(launcher);
            return error_no_memory(error);
        }
    }
    launcher->caller = caller;
    launcher->knows_of_failure = launcher->knows_outcome = false;
    if (launcher->state != LAUNCHER_WAITING)
        scheduler->effects.placed(scheduler->effects.context, caller, launcher);
    launcher_renew(launcher);
    rendezvous_review_soon(launcher->rendezvous);
    *out = launcher;
    return MUSTER_OK;
}
