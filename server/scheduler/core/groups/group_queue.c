#include "server/scheduler/core/groups/group_queue.h"

#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/groups/group.h"
#include "server/scheduler/core/groups/member_placement.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/status/describe.h"
#include "server/scheduler/core/waiter.h"

void groups_free(struct run *run)
{
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        LIST_EACH (struct waiter, waiter, &node->waiters, in_node)
            scheduler_withdraw(waiter);
    }
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        LIST_EACH (struct member, member, &node->memberships, in_node)
            generation_release_member(member);
    }
    LIST_EACH (struct group, group, &run->grouping.keyed, in_run)
        group_free(group);
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++)
        record_drop(run, RECORD_GROUP, &run->rank_tables[role].world);
}

int64_t group_capacity(int64_t nodes, bool has_devices)
{
    return MIN(nodes * (has_devices ? LIMIT_NODE_DEVICES : 1), 2 * LIMIT_ROLE_NODES);
}

muster_status group_check_possible(struct run *run, enum role world_of, int32_t size,
                                   bool has_devices, muster_error *error)
{
    const struct rank_table *workers = &run->rank_tables[ROLE_WORKER];
    const struct rank_table *servers = &run->rank_tables[ROLE_SERVER];
    const int32_t left = workers->size + servers->size - workers->finished - servers->finished;
    if (world_of != 0 ? run->rank_tables[world_of].finished == 0
                      : size <= group_capacity(left, has_devices))
        return MUSTER_OK;
    char outcome[48] = "";
    text_append(outcome, sizeof outcome, "a group of %d cannot form", size);
    return run_explain_shortage(run, world_of, outcome, error);
}

void group_review(struct group *group)
{
    const struct rank_table *table = &group->run->rank_tables[group->world_of];
    muster_error error;
    if (group->world_of != 0)
        group->size = table->size;
    if (group_check_possible(group->run, group->world_of, group->size, group->has_devices,
                             &error) != MUSTER_OK)
        waiter_refuse_all(&group->waiters, &error);
    if (group->arrived_count == group->size)
        member_placement_refuse_gaps(group);
    if (group->run->state != RUN_FORMING && group->arrived_count == group->size &&
        table->departing == 0 && !generation_form(group)) {
        error_no_memory(&error);
        waiter_refuse_all(&group->waiters, &error);
    }
}

void groups_review(struct run *run)
{
    LIST_EACH (struct group, group, &run->grouping.forming, in_forming)
        group_review(group);
}

static void on_withdrawn(struct waiter *waiter)
{
    struct group *group = waiter->group;
    index_remove(&group->waiters_by_rank, waiter->rank_key);
    if (waiter_find(waiter->node, group, waiter->placement.device) == NULL &&
        --group->arrived_count == 0) {
        list_remove(&group->in_forming);
        group_note_use(group);
    }
}

void group_enqueue(struct group *group, struct waiter *waiter, int32_t size, bool has_device)
{
    const struct member_placement *placement = &waiter->placement;
    muster_error superseded;
    error_set(&superseded, MUSTER_ABORTED, "node %s asked for group \"%s\" again", waiter->node->id,
              group->key);
    struct waiter *earlier;
    while ((earlier = waiter_find(waiter->node, group, placement->device)) != NULL &&
           (strcmp(earlier->request_id, waiter->request_id) != 0 ||
            (group->world_of == 0 && group->size != size) || earlier->step != waiter->step ||
            earlier->placement.rank != placement->rank ||
            strcmp(earlier->placement.device_type, placement->device_type) != 0))
        waiter_refuse(earlier, &superseded);

    group->has_devices = has_device || (group->arrived_count > 0 && group->has_devices);
    if (group->arrived_count == 0)
        list_append(&group->run->grouping.forming, &group->in_forming, group);
    group->arrived_count += earlier == NULL;
    group_note_use(group);
    group->size = size;
    waiter->group = group;
    waiter->on_withdrawn = on_withdrawn;
    waiter->is_parked = false;
    list_append(&group->waiters, &waiter->in_queue, waiter);
}

void groups_unpark(struct node *node)
{
    struct rank_table *table = &node->run->rank_tables[node->role];
    /* Queuing a waiter may free earlier waiters in this list, but not later ones. */
    LIST_EACH (struct waiter, waiter, &node->waiters, in_node) {
        if (waiter->is_parked)
            group_enqueue(&table->world, waiter, table->size, false);
    }
}
