#include "server/scheduler/core/waiter.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/config/settings.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/model/scheduler_data.h"

muster_status waiter_choose_timeout(const struct node *node, int64_t timeout_ms,
                                    int64_t max_wait_ms, int64_t *out_ms, muster_error *error)
{
    if (timeout_ms < 0 || timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "timeoutMs is %" PRId64 "; it must be from 1 to a year", timeout_ms);
    if (timeout_ms == 0)
        timeout_ms = node != NULL ? node->join_timeout_ms : setting_default(SETTING_JOIN_TIMEOUT);
    *out_ms = MAX(MIN(timeout_ms, max_wait_ms), 1);
    return MUSTER_OK;
}

muster_status waiter_new(struct run *run, struct node *node, void *caller, int64_t timeout_ms,
                         void (*overdue)(struct timer *), struct waiter **out, muster_error *error)
{
    struct scheduler *scheduler = run->scheduler;
    struct list *waiters = node != NULL ? &node->waiters : &run->admin.waiters;
    if (waiters->count >= LIMIT_NODE_WAITERS)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "%s %s already has the limit of %d blocked calls",
                         node != NULL ? "node" : "job", node != NULL ? node->id : run->job->name,
                         LIMIT_NODE_WAITERS);
    if (scheduler->waiter_count >= LIMIT_WAITERS && waiters->count >= LIMIT_WAITERS_SHARE)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the scheduler is at its limit of %d blocked calls, beyond which a caller "
                         "may have %d",
                         LIMIT_WAITERS, LIMIT_WAITERS_SHARE);
    struct waiter *waiter = malloc(sizeof *waiter);
    if (waiter == NULL)
        return error_no_memory(error);
    scheduler->waiter_count++;
    *waiter = (struct waiter){
        .run = run,
        .node = node,
        .caller = caller,
        .timeout_ms = timeout_ms,
    };
    list_append(waiters, &waiter->in_node, waiter);
    /* An operator's wait is not held while the job is suspended. */
    const int64_t due_ms =
        node != NULL ? run_deadline_ms(run, timeout_ms) : scheduler->now_ms + timeout_ms;
    timer_heap_set(&scheduler->timers, &waiter->timer, due_ms, overdue);
    *out = waiter;
    return MUSTER_OK;
}

struct waiter *waiter_find(const struct node *node, const struct group *group, int32_t device)
{
    LIST_EACH (struct waiter, waiter, &node->waiters, in_node) {
        if (waiter->group == group && (device == ANY_DEVICE || waiter->placement.device == device))
            return waiter;
    }
    return NULL;
}

struct waiter *waiter_if_pending(const struct node *node, const struct waiter *waiter)
{
    LIST_EACH (struct waiter, pending, &node->waiters, in_node) {
        if (pending == waiter)
            return pending;
    }
    return NULL;
}

void scheduler_withdraw(struct waiter *waiter)
{
    timer_heap_cancel(&waiter->run->scheduler->timers, &waiter->timer);
    list_remove(&waiter->in_node);
    list_remove(&waiter->in_queue);
    waiter->run->scheduler->waiter_count--;
    if (waiter->on_withdrawn != NULL)
        waiter->on_withdrawn(waiter);
    free(waiter);
}

bool waiter_reuse_missing(const struct waiter *waiter, const void *from)
{
    enum {
        NODES_PER_MS = 100
    };
    struct run *run = waiter->run;
    const int64_t now_ms = run->scheduler->now_ms;
    if (run->cache.missing.from == from &&
        now_ms - run->cache.missing.found_ms < (int64_t)run->nodes.count / NODES_PER_MS)
        return true;
    run->cache.missing.from = from;
    run->cache.missing.found_ms = now_ms;
    return false;
}

void waiter_refuse(struct waiter *waiter, const muster_error *error)
{
    const struct scheduler_effects *effects = &waiter->run->scheduler->effects;
    effects->ended(effects->context, waiter->caller, error);
    scheduler_withdraw(waiter);
}

void waiter_refuse_all(struct list *waiters, const muster_error *error)
{
    /* The list itself may be freed with its last waiter, so count instead of reading it. */
    for (size_t left = waiters->count; left > 0; left--)
        waiter_refuse(list_first(waiters), error);
}
