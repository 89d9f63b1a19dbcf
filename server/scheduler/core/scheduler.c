#include "server/scheduler/core/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/launchers/rendezvous_review.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/runs/run_lifecycle.h"

struct scheduler *scheduler_new(const struct scheduler_effects *effects)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (scheduler == NULL)
        return NULL;
    scheduler->effects = *effects;
    scheduler->on_scaling_overdue = membership_on_scaling_overdue;
    scheduler->on_rendezvous_due = rendezvous_review;
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (scheduler == NULL)
        return;
    launchers_free(scheduler);
    const struct job *job;
    while ((job = list_first(&scheduler->jobs)) != NULL)
        run_free(list_first(&job->runs));
    assert(scheduler->group_bytes == 0 && scheduler->waiter_count == 0);
    free(scheduler);
}

void scheduler_advance(struct scheduler *scheduler, int64_t now_ms)
{
    scheduler->awake_ms = scheduler->now_ms;
    scheduler->now_ms = MAX(scheduler->now_ms, now_ms);
    scheduler->late_ms =
        scheduler->now_ms - MIN(scheduler_next_due_ms(scheduler), scheduler->now_ms);
    timer_heap_fire(&scheduler->timers, scheduler->now_ms);
    run_forget_surplus(scheduler);
}

int64_t scheduler_now_ms(const struct scheduler *scheduler)
{
    return scheduler->now_ms;
}

int64_t scheduler_next_due_ms(const struct scheduler *scheduler)
{
    return timer_heap_next_ms(&scheduler->timers);
}
