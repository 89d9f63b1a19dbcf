#include "server/scheduler/core/launchers/process_report.h"

#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/launchers/attempt.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/membership/blame.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run_lifecycle.h"
#include "server/scheduler/core/runs/run_state.h"

struct exit_text {
    char text[96];
};

static struct exit_text describe_exit(const struct process_status *process)
{
    struct exit_text out = {""};
    if (process->signal != 0)
        text_append(out.text, sizeof out.text, "it was killed by signal %d", process->signal);
    else
        text_append(out.text, sizeof out.text, "it exited with status %d", process->exit_status);
    if (process->was_told_to_stop)
        text_append(out.text, sizeof out.text, " after its launcher told it to stop");
    else if (process->signal == 0 && process->exit_status == 0)
        text_append(out.text, sizeof out.text, " without finishing");
    return out;
}

static bool has_failed(const struct process_status *process)
{
    return process->signal != 0 || process->exit_status != 0;
}

static bool is_in_job(const struct node *node)
{
    return run_is_live(node->run) && !node_is_gone(node) && node->state != NODE_FINISHED;
}

static bool node_is_of_launcher(const struct node *node, const char *launcher_id,
                                const struct identity *identity)
{
    const size_t length = strlen(launcher_id);
    return strncmp(node->process.launcher_id, launcher_id, length) == 0 &&
           node->process.launcher_id[length] == '.' && identity_equals(&node->identity, identity);
}

/* A program may choose its own node id, and is then known by its process id. */
static bool is_node_of(const struct node *node, const struct process_report *report,
                       const struct process_status *process)
{
    if (!node_is_of_launcher(node, report->launcher_id, report->identity) ||
        (strcmp(node->id, process->node_id) != 0 && node->process.pid != process->pid))
        return false;
    char restarts[16] = "";
    text_append(restarts, sizeof restarts, "%d", process->restarts);
    return strcmp(node->process.launcher_id + strlen(report->launcher_id) + 1, restarts) == 0;
}

static struct node *find_node(const struct run *run, const struct process_report *report,
                              const struct process_status *process)
{
    struct node *node = INDEX_FIND(&run->nodes_by_id, process->node_id, struct node, id);
    if (node != NULL && is_node_of(node, report, process))
        return node;
    /* Otherwise take the latest matching node, preferring those that are not retired. */
    struct node *found = NULL;
    LAUNCHER_EACH_NODE (other, run, report->launcher_id, report->identity) {
        if (is_node_of(other, report, process) &&
            (found == NULL || found->is_retired || !other->is_retired))
            found = other;
    }
    return found;
}

static void note_exit(struct node *node, const struct process_status *process)
{
    struct run *run = node->run;
    const struct exit_text how = describe_exit(process);
    /* A signal fails a finished node only under `abort`. The other policies exist to survive a
     * kill, and the node's work was done. */
    const bool is_own_failure = has_failed(process) && !process->was_told_to_stop &&
                                (process->signal == 0 || run->settings.on_failure == POLICY_ABORT);
    if (is_in_job(node))
        blame_lose_exited(node, how.text);
    else if (node->state == NODE_LOST)
        blame_explain_loss(node, how.text);
    else if (is_own_failure && !node_is_gone(node) && !node->is_retired &&
             node->diagnosis.failure_message == NULL)
        blame_fail_late(node, how.text);

    /* A peer that left too early makes a rank give up, but does not make it crash. So after a
     * crash, that group failure is not shown as the cause. */
    if (process->signal != 0 && !process->was_told_to_stop && run->state == RUN_FAILED &&
        strcmp(run->causes.first.node_id, node->id) == 0 &&
        run->causes.group_failure.error.reason == MUSTER_REASON_PEER_FINISHED) {
        run->causes.group_failure = (struct cause){0};
        record_change(run, RECORD_RUN, run);
    }
}

/* Under `abort` the job cannot form without this process. If no node has registered yet, a run is
 * made only to record the failure, where `muster status` and the other launchers will find it. */
static void fail_before_joining(struct launcher *launcher, const struct launcher_process *launched,
                                const struct process_status *process)
{
    struct rendezvous *rendezvous = launcher->rendezvous;
    struct run *run = rendezvous_latest_run(rendezvous);
    if (run == NULL || !run_is_live(run))
        run =
            run_new(rendezvous->scheduler, rendezvous->job, launcher->run_id, &launcher->settings);
    if (run == NULL || run->state != RUN_FORMING || run->settings.on_failure != POLICY_ABORT)
        return;
    struct cause cause = {0};
    TEXT_COPY(cause.node_id, process->node_id);
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, launched->rank,
                "%s %d (node %s) failed before it joined: %s",
                launcher->role == ROLE_SERVER ? "server" : "rank", launched->rank, process->node_id,
                describe_exit(process).text);
    run_fail(run, &cause);
}

/* Under `abort`, a launcher stops its other ranks when one fails. This tells the launchers on the
 * other hosts to do the same, since their ranks may be computing, or may not have joined yet. */
static void tell_launchers_of_failure(const struct launcher *source)
{
    const struct rendezvous *rendezvous = source->rendezvous;
    const struct scheduler_effects *effects = &rendezvous->scheduler->effects;
    const struct run *run = rendezvous_latest_run(rendezvous);
    LIST_EACH (struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->failed_run != source->failed_run || launcher->knows_of_failure ||
            launcher->attempt != NULL)
            continue;
        if (run != NULL && run->number == launcher->failed_run)
            launcher->failure = run->causes.first;
        launcher->knows_of_failure = true;
        effects->launch_failed(effects->context, launcher->caller, &launcher->failure);
    }
}

static void release_slot(struct launcher *launcher, const struct process_status *process)
{
    struct launcher_process *launched = launcher_find_process(launcher, process->node_id);
    if (launched == NULL || launcher->state == LAUNCHER_WAITING)
        return;
    const struct run *run = rendezvous_live_run(launcher->rendezvous);
    const bool is_needed = reservation_is_held(launcher, launched, run) &&
                           launcher->settings.on_failure == POLICY_ABORT;
    if (is_needed && has_failed(process) && launched->joined_run == 0)
        fail_before_joining(launcher, launched, process);
    launched->ended_restarts = MAX(launched->ended_restarts, process->restarts);
    rendezvous_review_soon(launcher->rendezvous);
    if (has_failed(process) && launcher->failed_run != 0 && !launcher->knows_of_failure)
        tell_launchers_of_failure(launcher);
    if (has_failed(process))
        attempt_note_failed_process(launcher, process->node_id, describe_exit(process).text);
}

/* Applies the report's exits to their nodes. It also searches the previous run, because a process
 * that finished one run may have ended after others began the next. */
static void note_exits(struct run *latest, const struct process_report *report)
{
    const struct run *previous =
        latest->in_job.previous != NULL ? latest->in_job.previous->item : NULL;
    for (size_t i = 0; i < report->process_count; i++) {
        const struct process_status *process = &report->processes[i];
        if (!process->has_ended)
            continue;
        struct node *node = find_node(latest, report, process);
        if (node == NULL && previous != NULL)
            node = find_node(previous, report, process);
        if (node != NULL)
            note_exit(node, process);
    }
}

/* Marks as lost the nodes that remain when their launcher exits. They belong to child processes of
 * its ranks. */
static void lose_remaining_nodes(struct run *run, const struct process_report *report)
{
    LAUNCHER_EACH_NODE (node, run, report->launcher_id, report->identity) {
        if (is_in_job(node))
            blame_lose_exited(node, "its launcher has ended");
    }
}

static bool is_reported_stopped(const struct node *node, const struct process_report *report)
{
    bool is_stopped = report->is_suspended;
    for (size_t i = 0; !is_stopped && i < report->process_count; i++)
        is_stopped =
            !report->processes[i].has_ended && is_node_of(node, report, &report->processes[i]);
    return is_stopped;
}

static bool has_stopped_process(const struct process_report *report)
{
    bool has_one = report->is_suspended;
    for (size_t i = 0; i < report->process_count; i++)
        has_one |= !report->processes[i].has_ended;
    return has_one;
}

/* Updates which nodes are stopped, and the run's suspension. A report counts as a heartbeat of each
 * stopped node. So does the report in which the node resumes, which gives it a whole node timeout
 * for its next heartbeat. */
static void note_suspension(struct run *run, const struct process_report *report,
                            bool may_have_resumed)
{
    const int64_t now_ms = run->scheduler->now_ms;
    if (!run_is_live(run) ||
        (!has_stopped_process(report) && !(may_have_resumed && run_is_suspended(run))))
        return;
    int64_t until_ms = now_ms;
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (!is_in_job(node))
            continue;
        if (node_is_of_launcher(node, report->launcher_id, report->identity)) {
            const bool is_stopped = is_reported_stopped(node, report);
            const bool was_stopped = node->liveness.suspended_until_ms > now_ms;
            node->liveness.suspended_until_ms = is_stopped ? now_ms + LIMIT_SUSPENSION_MS : 0;
            if (is_stopped || was_stopped)
                liveness_renew(node);
        }
        until_ms = MAX(until_ms, node->liveness.suspended_until_ms);
    }
    /* The run also waits for stopped processes that have finished, or have yet to register. */
    const struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    for (const struct launcher *launcher = rendezvous != NULL ? list_first(&rendezvous->suspended)
                                                              : NULL;
         launcher != NULL; launcher = list_next(&launcher->in_suspended)) {
        if (launcher->state == LAUNCHER_CURRENT ||
            (launcher->state == LAUNCHER_WAITING && run->state == RUN_FORMING))
            until_ms = MAX(until_ms, launcher->suspended_until_ms);
    }
    suspension_set(run, until_ms);
}

static muster_status check_report(const struct process_report *report, muster_error *error)
{
    if (report->launcher_id[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "launcherId is missing");
    muster_status status =
        text_check_name("launcherId", report->launcher_id, LIMIT_NAME_BYTES, error);
    for (size_t i = 0; status == MUSTER_OK && i < report->process_count; i++)
        status = text_check_name("nodeId", report->processes[i].node_id, LIMIT_NAME_BYTES, error);
    return status;
}

muster_status scheduler_report_processes(struct scheduler *scheduler,
                                         const struct process_report *report, muster_error *error)
{
    const char *job;
    muster_status status = scheduler_choose_job(report->identity, report->job, &job, error);
    if (status == MUSTER_OK)
        status = check_report(report, error);
    if (status != MUSTER_OK)
        return status;

    struct launcher *launcher = launcher_find(scheduler, report->launcher_id, report->identity);
    const bool may_have_resumed = launcher == NULL || launcher->suspended_until_ms != 0;
    if (launcher != NULL) {
        launcher_renew(launcher);
        launcher->is_stopping = report->is_stopping;
        launcher->is_final = report->is_final;
        if (report->has_succeeded)
            attempt_note_success(launcher);
        if (launcher->rendezvous->waiting_count > 0)
            rendezvous_read_clock(launcher->rendezvous);
        launcher->suspended_until_ms =
            has_stopped_process(report) ? scheduler->now_ms + LIMIT_SUSPENSION_MS : 0;
        if (launcher->suspended_until_ms != 0)
            list_append(&launcher->rendezvous->suspended, &launcher->in_suspended, launcher);
        else
            list_remove(&launcher->in_suspended);
    }
    const char *jobs[] = {job, launcher != NULL ? launcher->other_job : ""};
    struct run *runs[COUNT_OF(jobs)];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        const struct job *found = INDEX_FIND(&scheduler->jobs_by_name, jobs[i], struct job, name);
        runs[i] = found != NULL ? list_last(&found->runs) : NULL;
        if (runs[i] != NULL)
            note_exits(runs[i], report);
    }
    for (size_t i = 0; launcher != NULL && i < report->process_count; i++) {
        if (report->processes[i].has_ended)
            release_slot(launcher, &report->processes[i]);
    }
    /* A hole that was reserved for a process may no longer be, in which case a spare can take
     * it. */
    if (launcher != NULL && runs[0] != NULL && run_keeps_spares_waiting(runs[0]))
        rendezvous_review_soon(launcher->rendezvous);
    if (launcher != NULL && report->is_final)
        launcher_end(launcher, NULL);
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        if (runs[i] != NULL && report->is_final)
            lose_remaining_nodes(runs[i], report);
        if (runs[i] != NULL)
            note_suspension(runs[i], report, may_have_resumed);
    }
    return MUSTER_OK;
}
