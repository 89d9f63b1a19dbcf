#include "server/scheduler/core/liveness/stall.h"

#include "common/base/limits.h"
#include "common/base/macros.h"

enum {
    CHECKS_PER_TIMEOUT = 5
};

static int64_t check_period_ms(const struct run *run)
{
    return MIN(run->heartbeat_ms, run->settings.node_timeout_ms / CHECKS_PER_TIMEOUT);
}

/* A stall shows as a check that is late. It began at some time after the scheduler was last awake.
 * A little of that gap counts as running time, so that a silent node is lost eventually even if the
 * scheduler stalls before every check. */
void stall_note(struct run *run)
{
    const struct scheduler *scheduler = run->scheduler;
    const int64_t period_ms = check_period_ms(run);
    if (scheduler->now_ms - run->stall.checked_ms > 2 * period_ms) {
        const int64_t began_ms = MAX(scheduler->awake_ms, run->stall.checked_ms) + period_ms / 4;
        run->stall.total_ms += MAX(scheduler->now_ms - began_ms, 0);
        run->stall.resumed_ms = scheduler->now_ms;
    }
    run->stall.checked_ms = scheduler->now_ms;
}

static void on_check(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, stall.timer);
    stall_note(run);
    timer_heap_set(&run->scheduler->timers, timer, run->stall.checked_ms + check_period_ms(run),
                   on_check);
}

void stall_start_checks(struct run *run)
{
    run->stall.checked_ms = run->scheduler->now_ms;
    on_check(&run->stall.timer);
}

bool scheduler_defer_after_stall(struct scheduler *scheduler, struct timer *timer,
                                 void (*on_timer)(struct timer *), bool *was_deferred)
{
    enum {
        STALL_MS = 1000
    };
    if (*was_deferred || scheduler->late_ms < STALL_MS)
        return false;
    *was_deferred = true;
    timer_heap_set(&scheduler->timers, timer, scheduler->now_ms + LIMIT_RECONNECT_MS, on_timer);
    return true;
}
