#include "server/scheduler/core/runs/run_state.h"

#include <assert.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_lifecycle.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/waiter.h"

#define ENDS [RUN_FINISHED] = true, [RUN_FAILED] = true
#define RECOVERS [RUN_READY] = true, [RUN_DEGRADED] = true

/* clang-format off */
static const bool may_move[RUN_STATE_END][RUN_STATE_END] = {
    [RUN_FORMING] = {ENDS, [RUN_READY] = true},
    [RUN_READY] = {ENDS, [RUN_DEGRADED] = true, [RUN_SCALING_OUT] = true, [RUN_SCALING_IN] = true},
    [RUN_DEGRADED] = {ENDS, [RUN_READY] = true, [RUN_SCALING_OUT] = true, [RUN_SCALING_IN] = true,
                      [RUN_ROLLING_BACK] = true},
    [RUN_SCALING_OUT] = {ENDS, RECOVERS, [RUN_ROLLING_BACK] = true},
    [RUN_SCALING_IN] = {ENDS, RECOVERS, [RUN_ROLLING_BACK] = true},
    [RUN_ROLLING_BACK] = {ENDS, RECOVERS},
};
/* clang-format on */

static void end(struct run *run)
{
    muster_error outcome;
    run_check_live(run, &outcome);
    if (run->state == RUN_FAILED)
        events_emit(run, EVENT_JOB_FAILED, &run->causes.first, 0);
    else
        events_announce(run, EVENT_JOB_FINISHED, "the job has finished");
    waiter_refuse_all(&run->admin.waiters, &outcome);
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        node_stop_liveness(node);
        waiter_refuse_all(&node->waiters, &outcome);
        events_end_stream(node, NULL);
    }
    run_move_to_ended(run);
    launchers_note_run_end(run);
}

void run_move(struct run *run, enum run_state state)
{
    assert(may_move[run->state][state]);
    run->state = state;
    if (!run_is_live(run))
        run->ended_ms = run->scheduler->now_ms;
    timer_heap_cancel(&run->scheduler->timers, &run->deadline);
    record_notable(run, RECORD_RUN, run);
    if (state == RUN_READY)
        events_announce(run, EVENT_JOB_READY, "the job is ready, with %d %s",
                        run->rank_tables[run_main_role(run)].size, role_plural(run_main_role(run)));
    else if (state == RUN_DEGRADED)
        run_await_replacement(run);
    else if (!run_is_live(run))
        end(run);
}

void run_fail(struct run *run, const struct cause *cause)
{
    run->causes.first = *cause;
    /* An old group failure, from which the job had recovered, would be mistaken for the cause. */
    if (run->scheduler->now_ms - run->causes.group_failure_ms > LIMIT_VERDICT_MS)
        run->causes.group_failure = (struct cause){0};
    run_move(run, RUN_FAILED);
}

void run_correct_outcome(struct run *run, const struct cause *cause)
{
    const bool had_finished = run->state == RUN_FINISHED;
    run->state = RUN_FAILED;
    run->causes.first = *cause;
    run->causes.group_failure = (struct cause){0};
    record_notable(run, RECORD_RUN, run);
    if (had_finished)
        events_emit(run, EVENT_JOB_FAILED, cause, 0);
}

static void on_not_replaced(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, deadline);
    struct cause cause = run->causes.loss;
    cause.error.status = MUSTER_DEADLINE_EXCEEDED;
    cause.error.reason = MUSTER_REASON_TIMEOUT;
    error_append(&cause.error, "; no replacement came in %s",
                 text_duration(run->replacement_ms).text);
    run_fail(run, &cause);
}

void run_await_replacement(struct run *run)
{
    run->replacement_ms = run_join_timeout_ms(run);
    timer_heap_set(&run->scheduler->timers, &run->deadline,
                   run_deadline_ms(run, run->replacement_ms), on_not_replaced);
}
