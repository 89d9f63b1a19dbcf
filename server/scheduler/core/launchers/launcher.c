/* A launcher's entry, and the rendezvous that holds a job's entries. */
#include "server/scheduler/core/launcher_parts.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/parse.h"

enum {
    LAUNCHERS_PER_MS = 64
};

struct rendezvous *rendezvous_find(const struct scheduler *scheduler, const char *job)
{
    return INDEX_FIND(&scheduler->rendezvous_by_job, job, struct rendezvous, job);
}

struct run *rendezvous_latest_run(const struct rendezvous *rendezvous)
{
    const struct job *job =
        INDEX_FIND(&rendezvous->scheduler->jobs_by_name, rendezvous->job, struct job, name);
    return job != NULL ? list_last(&job->runs) : NULL;
}

struct run *rendezvous_live_run(const struct rendezvous *rendezvous)
{
    struct run *run = rendezvous_latest_run(rendezvous);
    if (run == NULL || !run_is_live(run))
        return NULL;
    return run->settings.on_failure != POLICY_ABORT && run_is_deserted(run, false) ? NULL : run;
}

static bool has_joined(const struct launcher *launcher)
{
    for (int32_t local = 0; local < launcher->count; local++) {
        if (launcher->processes[local].joined_run != 0)
            return true;
    }
    return launcher->has_own_ids;
}

/* A current launcher that has joined, when there is no run, belongs to one that lost every node. */
const struct launcher *rendezvous_first_launcher(const struct rendezvous *rendezvous)
{
    LIST_EACH (const struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->state == LAUNCHER_WAITING ||
            (launcher->state == LAUNCHER_CURRENT && !rendezvous->is_incomplete &&
             !has_joined(launcher)))
            return launcher;
    }
    return NULL;
}

int64_t rendezvous_read_clock(struct rendezvous *rendezvous)
{
    const int64_t now_ms = rendezvous->scheduler->now_ms;
    if (now_ms == rendezvous->clock_read_ms)
        return rendezvous->clock_ms;
    int64_t running_since_ms = rendezvous->clock_read_ms;
    LIST_EACH (const struct launcher, launcher, &rendezvous->suspended, in_suspended)
        running_since_ms = MAX(running_since_ms, launcher->suspended_until_ms);
    rendezvous->clock_ms += MAX(now_ms - running_since_ms, 0);
    rendezvous->clock_read_ms = now_ms;
    return rendezvous->clock_ms;
}

int64_t rendezvous_pause_ms(const struct rendezvous *rendezvous)
{
    return (int64_t)rendezvous->launchers.count / LAUNCHERS_PER_MS;
}

/* A review has effects, and may free launchers, so it never runs in the middle of another change.
 */
void rendezvous_review_soon(struct rendezvous *rendezvous)
{
    struct scheduler *scheduler = rendezvous->scheduler;
    timer_heap_set(
        &scheduler->timers, &rendezvous->review,
        MAX(scheduler->now_ms, rendezvous->reviewed_ms + rendezvous_pause_ms(rendezvous)),
        scheduler->on_rendezvous_due);
}

struct rendezvous *rendezvous_find_or_add(struct scheduler *scheduler, const char *job)
{
    struct rendezvous *rendezvous = rendezvous_find(scheduler, job);
    if (rendezvous != NULL)
        return rendezvous;
    rendezvous = calloc(1, sizeof *rendezvous);
    if (rendezvous == NULL || !TEXT_COPY(rendezvous->job, job) ||
        !index_add(&scheduler->rendezvous_by_job, rendezvous->job)) {
        free(rendezvous);
        return NULL;
    }
    rendezvous->scheduler = scheduler;
    rendezvous->clock_read_ms = scheduler->now_ms;
    list_append(&scheduler->rendezvous, &rendezvous->in_scheduler, rendezvous);
    rendezvous_review_soon(rendezvous);
    return rendezvous;
}

void rendezvous_free(struct rendezvous *rendezvous)
{
    LIST_EACH (struct attempt, attempt, &rendezvous->attempts, in_rendezvous)
        attempt_free(attempt);
    timer_heap_cancel(&rendezvous->scheduler->timers, &rendezvous->review);
    index_remove(&rendezvous->scheduler->rendezvous_by_job, rendezvous->job);
    list_remove(&rendezvous->in_scheduler);
    free(rendezvous);
}

struct launcher *launcher_find(const struct scheduler *scheduler, const char *id,
                               const struct identity *identity)
{
    name_text own_id;
    text_copy(own_id, MIN(strcspn(id, ".") + 1, sizeof own_id), id);
    struct launcher *launcher =
        INDEX_FIND(&scheduler->launchers_by_id, own_id, struct launcher, id);
    return launcher != NULL && identity_equals(&launcher->identity, identity) ? launcher : NULL;
}

struct node *launcher_next_node(const struct run *run, const char *launcher_id,
                                const struct identity *identity, const struct node *after)
{
    char prefix[sizeof(name_text) + 1] = "";
    text_append(prefix, sizeof prefix, "%s.", launcher_id);
    struct node *node;
    do {
        after = node = INDEX_NEXT(&run->nodes_by_launcher, prefix,
                                  after != NULL ? after->process.launcher_key : "", struct node,
                                  process.launcher_key);
    } while (node != NULL && !identity_equals(&node->identity, identity));
    return node;
}

struct launcher_process *launcher_find_process(struct launcher *launcher, const char *node_id)
{
    const size_t length = strlen(launcher->node_prefix);
    int64_t local_rank;
    if (strncmp(node_id, launcher->node_prefix, length) != 0 || node_id[length] != '-' ||
        parse_integer(node_id + length + 1, 0, launcher->count - 1, &local_rank, NULL) != MUSTER_OK)
        return NULL;
    return &launcher->processes[local_rank];
}

void launcher_node_id(const struct launcher *launcher, int32_t local_rank, name_text out)
{
    out[0] = '\0';
    text_append(out, sizeof(name_text), "%s-%d", launcher->node_prefix, local_rank);
}

struct registration launcher_registration(const struct launcher *launcher)
{
    return (struct registration){
        .identity = &launcher->identity,
        .job = launcher->rendezvous->job,
        .run_id = launcher->run_id,
        .node_id = launcher->node_prefix,
        .role = (int32_t)launcher->role,
        .settings = launcher->stated,
    };
}

int32_t launcher_role_size(const struct launcher *launcher, const struct job_settings *settings)
{
    return (int32_t)(launcher->role == ROLE_SERVER ? settings->servers : settings->workers);
}

void launcher_set_state(struct launcher *launcher, enum launcher_state state)
{
    launcher->rendezvous->waiting_count -= launcher->state == LAUNCHER_WAITING;
    launcher->state = state;
}

/* A host that has died leaves its stream open. A launcher that is alive opens another. */
static void on_silence(struct timer *timer)
{
    struct launcher *launcher = CONTAINER_OF(timer, struct launcher, silence);
    if (scheduler_defer_after_stall(launcher->rendezvous->scheduler, timer, on_silence,
                                    &launcher->was_deferred))
        return;
    muster_error error;
    error_set(&error, MUSTER_UNAVAILABLE, "the launcher has not reported for %s",
              text_duration(LIMIT_LAUNCHER_SILENCE_MS).text);
    launcher_end(launcher, &error);
}

void launcher_renew(struct launcher *launcher)
{
    struct scheduler *scheduler = launcher->rendezvous->scheduler;
    launcher->was_deferred = false;
    timer_heap_set(&scheduler->timers, &launcher->silence,
                   scheduler->now_ms + LIMIT_LAUNCHER_SILENCE_MS, on_silence);
}

void scheduler_close_launcher(struct launcher *launcher)
{
    struct rendezvous *rendezvous = launcher->rendezvous;
    struct scheduler *scheduler = rendezvous->scheduler;
    attempt_note_departure(launcher);
    rendezvous->is_incomplete |= launcher->state == LAUNCHER_CURRENT &&
                                 launcher->processes[0].rank < launcher->placement.world_size;
    launcher_set_state(launcher, LAUNCHER_FORMER);
    scheduler->launcher_count--;
    scheduler->launched_processes -= launcher->count;
    timer_heap_cancel(&scheduler->timers, &launcher->silence);
    index_remove(&scheduler->launchers_by_id, launcher->id);
    index_remove(&rendezvous->launchers_by_prefix, launcher->prefix_key);
    if (rendezvous->held_hint == launcher)
        rendezvous->held_hint = list_next(&launcher->in_rendezvous);
    list_remove(&launcher->in_suspended);
    list_remove(&launcher->in_rendezvous);
    free(launcher);
    rendezvous_review_soon(rendezvous);
}

void launcher_end(struct launcher *launcher, const muster_error *error)
{
    const struct scheduler_effects *effects = &launcher->rendezvous->scheduler->effects;
    effects->ended(effects->context, launcher->caller, error);
    scheduler_close_launcher(launcher);
}

void launchers_free(struct scheduler *scheduler)
{
    LIST_EACH (struct rendezvous, rendezvous, &scheduler->rendezvous, in_scheduler) {
        LIST_EACH (struct launcher, launcher, &rendezvous->launchers, in_rendezvous)
            scheduler_close_launcher(launcher);
        rendezvous_free(rendezvous);
    }
}

void launchers_note_change(const struct run *run)
{
    struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    if (rendezvous != NULL && rendezvous->waiting_count > 0)
        rendezvous_review_soon(rendezvous);
}

void launchers_note_run_end(const struct run *run)
{
    struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    if (rendezvous == NULL)
        return;
    LIST_EACH (struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        /* Those that have yet to join a run that gives way are the new launch itself. */
        if (launcher->state != LAUNCHER_CURRENT || (run->is_superseded && !has_joined(launcher)))
            continue;
        launcher_set_state(launcher, LAUNCHER_FORMER);
        if (run->is_superseded)
            continue;
        launcher->failure = run->causes.first;
        launcher->failed_run = run->state == RUN_FAILED ? run->number : 0;
    }
    rendezvous->is_incomplete = false;
    rendezvous_review_soon(rendezvous);
}
