#include "server/scheduler/core/services/barrier.h"

#include <stdlib.h>

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

int32_t barrier_size(const struct barrier *barrier)
{
    const struct rank_table *table = &barrier->run->rank_tables[barrier->of_role];
    if (barrier->of_role == 0)
        return barrier->size;
    return barrier->run->change.has_formed ? table->size : table->settled;
}

static bool counts(const struct barrier *barrier, const struct node *node)
{
    return node->state == NODE_ACTIVE &&
           (barrier->of_role == 0 ||
            (node->role == barrier->of_role && node->rank < barrier_size(barrier)));
}

static const struct waiter *first_waiter(const struct barrier *barrier, const struct node *node)
{
    LIST_EACH (const struct waiter, waiter, &node->waiters, in_node) {
        if (waiter->barrier == barrier)
            return waiter;
    }
    return NULL;
}

bool barrier_is_reached_by(const struct barrier *barrier, const struct node *node)
{
    return first_waiter(barrier, node) != NULL;
}

static void barrier_free(struct barrier *barrier)
{
    index_remove(&barrier->run->barrier_set.by_name, barrier->name);
    list_remove(&barrier->in_run);
    free(barrier);
}

void barrier_on_withdrawn(struct waiter *waiter)
{
    struct barrier *barrier = waiter->barrier;
    if (!barrier_is_reached_by(barrier, waiter->node) && --barrier->arrived_count == 0)
        barrier_free(barrier);
}

bool barrier_is_full(const struct barrier *barrier)
{
    if (barrier->arrived_count < barrier_size(barrier))
        return false;
    int32_t count = 0;
    LIST_EACH (const struct waiter, waiter, &barrier->waiters, in_queue)
        count += first_waiter(barrier, waiter->node) == waiter && counts(barrier, waiter->node);
    return count >= barrier_size(barrier);
}

bool barrier_misses(const struct barrier *barrier, const struct node *node)
{
    return counts(barrier, node) && !barrier_is_reached_by(barrier, node) &&
           node->abandoned_barrier != barrier->number;
}

struct barrier *barrier_find_or_add(const struct node *node, const char *name, int32_t size)
{
    struct run *run = node->run;
    struct barrier *barrier = INDEX_FIND(&run->barrier_set.by_name, name, struct barrier, name);
    if (barrier != NULL)
        return barrier;
    barrier = calloc(1, sizeof *barrier);
    if (barrier == NULL || !TEXT_COPY(barrier->name, name) ||
        !index_add(&run->barrier_set.by_name, barrier->name)) {
        free(barrier);
        return NULL;
    }
    barrier->run = run;
    barrier->number = ++run->barrier_set.total;
    barrier->of_role = size == 0 ? node->role : 0;
    barrier->size = size;
    list_append(&run->barrier_set.open, &barrier->in_run, barrier);
    return barrier;
}
