#include "server/scheduler/core/launchers/launcher_stream.h"

#include <stdlib.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/launchers/attempt.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/liveness/stall.h"

void rendezvous_free(struct rendezvous *rendezvous)
{
    LIST_EACH (struct attempt, attempt, &rendezvous->attempts, in_rendezvous)
        attempt_free(attempt);
    timer_heap_cancel(&rendezvous->scheduler->timers, &rendezvous->review);
    index_remove(&rendezvous->scheduler->rendezvous_by_job, rendezvous->job);
    list_remove(&rendezvous->in_scheduler);
    free(rendezvous);
}

/* Ends the stream of a launcher that has stopped reporting, since a host that dies leaves its
 * stream open. A launcher that is in fact alive opens another. */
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
