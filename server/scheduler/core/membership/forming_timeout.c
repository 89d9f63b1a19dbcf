#include "server/scheduler/core/membership/forming_timeout.h"

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/membership/forming.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_state.h"
#include "server/scheduler/core/status/describe.h"

static bool start_with_fewer(struct run *run)
{
    if (!forming_can_start_with_fewer(run))
        return false;
    forming_start(run);
    membership_review(run);
    return true;
}

static void on_settled(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, settle.timer);
    /* Launchers have told their processes the world's size, or are about to. Those processes may
     * take longer to load than a short settle time, so they get more time. */
    const struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    const int64_t due_ms = run->settle.arrived_ms + LIMIT_RESERVATION_MS;
    run->settle.has_settled = true;
    if (rendezvous != NULL && run->scheduler->now_ms < due_ms &&
        (rendezvous->waiting_count > 0 || run_holds_a_slot(run, run_main_role(run))))
        timer_heap_set(&run->scheduler->timers, timer, due_ms, on_settled);
    else
        start_with_fewer(run);
}

static void on_not_formed(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, deadline);
    if (start_with_fewer(run))
        return;
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                "the job did not form in %s: %s",
                text_duration(run->scheduler->now_ms - run->started_ms).text,
                run_describe_forming(run).text);
    run_fail(run, &cause);
}

void forming_set_deadlines(struct run *run, int64_t timeout_ms)
{
    struct timer_heap *timers = &run->scheduler->timers;
    const int64_t now_ms = run->settle.arrived_ms = run_deadline_ms(run, 0);
    run->settle.has_settled = false;
    /* A node that is alone in the run sets a new deadline, because the nodes that set the old one
     * have all been lost. */
    if (run->deadline.order == 0 || now_ms + timeout_ms < run->deadline.due_ms ||
        run->nodes.count == 1)
        timer_heap_set(timers, &run->deadline, now_ms + timeout_ms, on_not_formed);
    if (run->settings.on_failure == POLICY_SHRINK)
        timer_heap_set(timers, &run->settle.timer, now_ms + run->settings.settle_time_ms,
                       on_settled);
}
