#include "server/scheduler/core/launchers/attempt.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/liveness/stall.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run_state.h"

enum {
    ATTEMPT_ID_DIGITS = 16
};

static struct attempt *attempt_find(const struct rendezvous *rendezvous, const char *id)
{
    LIST_EACH (struct attempt, attempt, &rendezvous->attempts, in_rendezvous) {
        if (strcmp(attempt->id, id) == 0)
            return attempt;
    }
    return NULL;
}

struct attempt *attempt_new(struct rendezvous *rendezvous, enum role role)
{
    struct attempt *attempt = calloc(1, sizeof *attempt);
    if (attempt == NULL)
        return NULL;
    attempt->rendezvous = rendezvous;
    attempt->role = role;
    scheduler_random_hex(rendezvous->scheduler, attempt->id, ATTEMPT_ID_DIGITS);
    list_append(&rendezvous->attempts, &attempt->in_rendezvous, attempt);
    return attempt;
}

void attempt_free(struct attempt *attempt)
{
    timer_heap_cancel(&attempt->rendezvous->scheduler->timers, &attempt->absence);
    list_remove(&attempt->in_rendezvous);
    free(attempt);
}

const struct attempt *attempt_of_role(const struct rendezvous *rendezvous, enum role role)
{
    LIST_EACH (const struct attempt, attempt, &rendezvous->attempts, in_rendezvous) {
        if (attempt->role == role && attempt->present > 0)
            return attempt;
    }
    return NULL;
}

/* The run fails too, because it would be in the way of the next attempt, which may have another
 * size. */
void attempt_fail(struct attempt *attempt, const struct cause *cause)
{
    if (attempt->state != ATTEMPT_RUNNING)
        return;
    attempt->state = ATTEMPT_FAILED;
    attempt->failure = *cause;
    struct run *run = rendezvous_latest_run(attempt->rendezvous);
    if (run != NULL && run->number == attempt->run_number && run->state == RUN_FAILED)
        attempt->failure = run->causes.first;
    else if (run != NULL && run->number == attempt->run_number && run_is_live(run))
        run_fail(run, cause);
    rendezvous_review_soon(attempt->rendezvous);
}

void attempt_note_failed_process(struct launcher *launcher, const char *node_id, const char *how)
{
    const struct launcher_process *process = launcher_find_process(launcher, node_id);
    if (launcher->attempt == NULL || process == NULL)
        return;
    struct cause cause = launcher->failure;
    if (cause.error.status == MUSTER_OK) {
        TEXT_COPY(cause.node_id, node_id);
        error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, process->rank,
                    "rank %d (node %s) failed: %s", process->rank, node_id, how);
    }
    attempt_fail(launcher->attempt, &cause);
}

void attempt_note_success(struct launcher *launcher)
{
    if (launcher->attempt == NULL || launcher->has_succeeded)
        return;
    launcher->has_succeeded = true;
    launcher->attempt->succeeded++;
    rendezvous_review_soon(launcher->rendezvous);
}

/* Fails the attempt if a launcher has not come back. While a formed run is live, the timer is only
 * set again, because its nodes' heartbeats show better whether the launcher's host is there. */
static void on_absence(struct timer *timer)
{
    struct attempt *attempt = CONTAINER_OF(timer, struct attempt, absence);
    struct scheduler *scheduler = attempt->rendezvous->scheduler;
    const struct run *run = rendezvous_live_run(attempt->rendezvous);
    if (scheduler_defer_after_stall(scheduler, timer, on_absence, &attempt->was_deferred))
        return;
    if (run != NULL && run->state != RUN_FORMING) {
        timer_heap_set(&scheduler->timers, timer, scheduler->now_ms + run->settings.node_timeout_ms,
                       on_absence);
        return;
    }
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, -1, "launcher %s was lost",
                attempt->absent_launcher);
    attempt_fail(attempt, &cause);
}

void attempt_note_departure(struct launcher *launcher)
{
    struct attempt *attempt = launcher->attempt;
    struct scheduler *scheduler = launcher->rendezvous->scheduler;
    if (attempt == NULL)
        return;
    /* The settle time of the next attempt starts when the last of these launchers has left. */
    launcher->rendezvous->arrived_ms = rendezvous_read_clock(launcher->rendezvous);
    attempt->present--;
    attempt->succeeded -= launcher->has_succeeded;
    attempt->size -= launcher->is_final;
    if (launcher->has_succeeded)
        return;
    if (launcher->is_final) {
        struct cause cause = {0};
        error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, -1,
                    "launcher %s was stopped", launcher->node_prefix);
        attempt_fail(attempt, &cause);
    } else {
        attempt->was_deferred = false;
        TEXT_COPY(attempt->absent_launcher, launcher->node_prefix);
        timer_heap_set(&scheduler->timers, &attempt->absence,
                       scheduler->now_ms + launcher->settings.node_timeout_ms, on_absence);
    }
}

void attempt_add(struct attempt *attempt, struct launcher *launcher)
{
    launcher->attempt = attempt;
    attempt->number = MAX(attempt->number, launcher->restart.number);
    attempt->max_restarts = MAX(attempt->max_restarts, launcher->restart.max_restarts);
    if (++attempt->present >= attempt->size)
        timer_heap_cancel(&attempt->rendezvous->scheduler->timers, &attempt->absence);
    /* With a range of sizes, the job's size is the one that these launchers were placed with. */
    if (launcher->restart.least_processes > 0)
        launcher->settings.workers = launcher->stated.workers = launcher->placement.world_size;
}

/* A launcher that was out of reach when its attempt failed learns of the failure through the
 * launchers that have gone on to the next attempt. */
static void fail_if_abandoned(struct attempt *attempt, const struct launcher *other)
{
    if (strcmp(other->restart.previous_id, attempt->id) != 0)
        return;
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, -1,
                "launcher %s has gone on to the next attempt", other->node_prefix);
    attempt_fail(attempt, &cause);
}

void attempt_note_arrival(struct launcher *launcher)
{
    LIST_EACH (struct attempt, attempt, &launcher->rendezvous->attempts, in_rendezvous) {
        fail_if_abandoned(attempt, launcher);
        launcher->is_late |= launcher->restart.is_wanted && attempt->role == launcher->role &&
                             attempt->state == ATTEMPT_RUNNING && attempt->succeeded == 0 &&
                             attempt->present >= attempt->size;
    }
}

bool attempt_restore(struct launcher *launcher, const char *id, int32_t size)
{
    struct rendezvous *rendezvous = launcher->rendezvous;
    struct attempt *attempt = attempt_find(rendezvous, id);
    const bool is_new = attempt == NULL;
    if (is_new) {
        attempt = attempt_new(rendezvous, launcher->role);
        if (attempt == NULL)
            return false;
        TEXT_COPY(attempt->id, id);
        attempt->size = size;
    }
    attempt_add(attempt, launcher);
    attempt->run_number = MAX(attempt->run_number, launcher->processes[0].joined_run);
    LIST_EACH (struct attempt, other, &rendezvous->attempts, in_rendezvous)
        fail_if_abandoned(other, launcher);
    if (is_new) {
        LIST_EACH (const struct launcher, other, &rendezvous->launchers, in_rendezvous)
            fail_if_abandoned(attempt, other);
    }
    return true;
}
