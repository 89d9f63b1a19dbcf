#include "server/scheduler/core/liveness/suspension.h"

#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

bool run_is_suspended(const struct run *run)
{
    return run_is_live(run) && run->suspended_until_ms > run->scheduler->now_ms;
}

int64_t run_deadline_ms(const struct run *run, int64_t timeout_ms)
{
    return MAX(run->scheduler->now_ms, run->suspended_until_ms) + timeout_ms;
}

static void move(struct run *run, struct timer *timer, int64_t by_ms)
{
    if (timer->order != 0)
        timer_heap_set(&run->scheduler->timers, timer, timer->due_ms + by_ms, timer->fire);
}

void suspension_set(struct run *run, int64_t until_ms)
{
    const int64_t before_ms = run_deadline_ms(run, 0);
    run->suspended_until_ms = until_ms;
    const int64_t by_ms = run_deadline_ms(run, 0) - before_ms;
    if (by_ms == 0)
        return;
    run->settle.arrived_ms += by_ms;
    move(run, &run->deadline, by_ms);
    move(run, &run->settle.timer, by_ms);
    move(run, &run->change.deadline, by_ms);
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        LIST_EACH (struct waiter, waiter, &node->waiters, in_node)
            move(run, &waiter->timer, by_ms);
    }
}
