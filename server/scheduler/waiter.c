/* Blocked calls. */
#include "server/scheduler/parts.h"

#include <stdlib.h>

muster_status waiter_new(struct node *node, void *caller, int64_t timeout_ms,
                         void (*overdue)(struct alarm *), struct waiter **out, muster_error *error)
{
    struct scheduler *scheduler = node->run->scheduler;
    if (node->waiters.count >= LIMIT_NODE_WAITERS)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "node %s already has the limit of %d blocked calls", node->id,
                         LIMIT_NODE_WAITERS);
    struct waiter *waiter = malloc(sizeof *waiter);
    if (waiter == NULL)
        return error_no_memory(error);
    *waiter = (struct waiter){.node = node, .caller = caller, .since_ms = scheduler->now_ms};
    list_append(&node->waiters, &waiter->in_node, waiter);
    agenda_set(&scheduler->agenda, &waiter->alarm, scheduler->now_ms + timeout_ms, overdue);
    *out = waiter;
    return MUSTER_OK;
}

struct waiter *waiter_find(const struct node *node, const struct group *group)
{
    LIST_EACH (struct waiter, waiter, &node->waiters, in_node) {
        if (waiter->group == group)
            return waiter;
    }
    return NULL;
}

void scheduler_withdraw(struct waiter *waiter)
{
    struct group *group = waiter->group;
    agenda_cancel(&waiter->node->run->scheduler->agenda, &waiter->alarm);
    list_remove(&waiter->in_node);
    list_remove(&waiter->in_queue);
    if (group != NULL && waiter_find(waiter->node, group) == NULL && --group->asking == 0)
        list_remove(&group->in_forming);
    free(waiter);
}

void waiter_refuse(struct waiter *waiter, const muster_error *error)
{
    const struct scheduler_effects *effects = &waiter->node->run->scheduler->effects;
    effects->ended(effects->context, waiter->caller, error);
    scheduler_withdraw(waiter);
}

void waiter_refuse_all(struct list *waiters, const muster_error *error)
{
    while (waiters->count > 0)
        waiter_refuse(list_first(waiters), error);
}
