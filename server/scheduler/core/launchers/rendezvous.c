#include "server/scheduler/core/launchers/rendezvous.h"

#include <stdlib.h>

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"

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

/* A current launcher that has joined is skipped. With no live run, it belongs to a run that lost
 * every node. */
const struct launcher *rendezvous_first_launcher(const struct rendezvous *rendezvous)
{
    LIST_EACH (const struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->state == LAUNCHER_WAITING ||
            (launcher->state == LAUNCHER_CURRENT && !rendezvous->is_incomplete &&
             !launcher_has_joined(launcher)))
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
        /* If the run is superseded, the launchers that have not joined it are the new launch
         * itself. */
        if (launcher->state != LAUNCHER_CURRENT ||
            (run->is_superseded && !launcher_has_joined(launcher)))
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
