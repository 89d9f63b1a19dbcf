#include "server/scheduler/core/groups/deadlock.h"

#include "common/base/list.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/waiter.h"

/* Whether only another node could end this wait. A group of devices does not count, because other
 * threads of a node that looks blocked may still bring more. */
static bool is_stuck(const struct waiter *waiter)
{
    return waiter->barrier != NULL ||
           (waiter->group != NULL && waiter->group->world_of == 0 && !waiter->group->has_devices);
}

static bool is_blocked(const struct node *node)
{
    LIST_EACH (const struct waiter, waiter, &node->waiters, in_node) {
        if (is_stuck(waiter) || (waiter->group != NULL && waiter->group->world_of != 0))
            return true;
    }
    return false;
}

/* The search resumes where it last stopped, because it is repeated at each node's arrival. */
static bool are_all_blocked(struct run *run, enum role role)
{
    struct rank_table *table = &run->rank_tables[role];
    for (int32_t i = 0; i < table->size; i++) {
        const int32_t rank = (table->unblocked_hint + i) % table->size;
        const struct node *node = rank_table_holder(table, rank);
        if (node != NULL && node->state == NODE_ACTIVE && !is_blocked(node)) {
            table->unblocked_hint = rank;
            return false;
        }
    }
    return true;
}

static void refuse_stuck_waiters(struct run *run, const struct generation *world)
{
    if (world == NULL || world->failure.error.status == MUSTER_OK ||
        (world->epoch == run->epoch && run->state != RUN_DEGRADED))
        return;
    const enum role role = world->group->world_of;
    if (!are_all_blocked(run, role))
        return;
    /* Any wait except one at a barrier of the whole role might be ended by nodes of the other role,
     * so it is refused only if those are all blocked too. */
    const bool is_job_blocked =
        are_all_blocked(run, role == ROLE_WORKER ? ROLE_SERVER : ROLE_WORKER);
    for (const struct member *member = world->members; member < world->members + world->size;
         member++) {
        LIST_EACH (struct waiter, waiter, &member->node->waiters, in_node) {
            if (member->is_held && is_stuck(waiter) &&
                (is_job_blocked || (waiter->barrier != NULL && waiter->barrier->of_role == role)))
                waiter_refuse(waiter, &world->failure.error);
        }
    }
}

void deadlock_break(struct run *run)
{
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        const struct group *world = &run->rank_tables[role].world;
        if (world->arrived_count > 0 &&
            run->grouping.forming.count + run->barrier_set.open.count > 1)
            refuse_stuck_waiters(run, world->latest);
    }
}
