#include "server/scheduler/core/membership/rank_table.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/groups/group_queue.h"
#include "server/scheduler/core/membership/node_lifecycle.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/runs/run.h"

bool rank_table_reserve(struct rank_table *table, int64_t capacity)
{
    if (capacity < table->capacity)
        return true;
    struct node **by_rank = calloc((size_t)capacity + 1, sizeof(struct node *));
    if (by_rank == NULL)
        return false;
    if (table->by_rank != NULL)
        memcpy(by_rank, table->by_rank, (size_t)table->capacity * sizeof(struct node *));
    free(table->by_rank);
    table->by_rank = by_rank;
    table->capacity = (int32_t)capacity + 1;
    return true;
}

void rank_table_list_last(struct node *node)
{
    node->order = ++node->run->order_count;
    list_append(&node->run->nodes, &node->in_run, node);
}

bool rank_table_add(struct node *node)
{
    struct run *run = node->run;
    if (!index_add(&run->nodes_by_id, node->id))
        return false;
    rank_table_list_last(node);
    if (node->state == NODE_SPARE)
        list_append(&run->rank_tables[node->role].spares, &node->in_spares, node);
    run_count_slots(run);
    return true;
}

void rank_table_count_in(struct node *node)
{
    struct rank_table *table = &node->run->rank_tables[node->role];
    const int32_t rank = node->state == NODE_WAITING ? node->requested_rank : node->rank;
    list_remove(&node->in_spares);
    if (rank >= 0)
        table->by_rank[rank] = node;
    table->present++;
    table->newcomers += node->rank >= table->settled;
    table->departing += node->is_departing;
    table->finished += node->state == NODE_FINISHED;
    run_count_slots(node->run);
}

void rank_table_assign(struct node *node, int32_t rank)
{
    struct rank_table *table = &node->run->rank_tables[node->role];
    while (rank < 0 && rank_table_holder(table, table->lowest_hole) != NULL)
        table->lowest_hole++;
    if (rank < 0)
        rank = table->lowest_hole;
    if (table->by_rank[rank] != NULL)
        rank_table_replace(table->by_rank[rank], node);

    node->rank = rank;
    node->closings = table->closing_count;
    node->state = NODE_ACTIVE;
    rank_table_count_in(node);
    table->has_new_ranks = true;
    record_notable(node->run, RECORD_NODE, node);
    record_change(node->run, RECORD_RUN, node->run);
    groups_unpark(node);
}

void rank_table_vacate(struct node *node)
{
    struct rank_table *table = &node->run->rank_tables[node->role];
    list_remove(&node->in_spares);
    if (node->state != NODE_WAITING && node->state != NODE_ACTIVE)
        return;
    if (node->state == NODE_WAITING && node->requested_rank >= 0)
        table->by_rank[node->requested_rank] = NULL;
    table->present--;
    table->newcomers -= node->rank >= table->settled;
    table->departing -= node->is_departing;
    table->lowest_hole = MAX(MIN(table->lowest_hole, node->rank), 0);
    node->is_departing = false;
    run_count_slots(node->run);
}

void rank_table_retire(struct node *node)
{
    struct run *run = node->run;
    struct rank_table *table = &run->rank_tables[node->role];
    if (node->rank >= 0 && table->by_rank[node->rank] == node)
        table->by_rank[node->rank] = NULL;
    if (!node->is_retired)
        retention_charge(run, NODE_BYTES);
    node->is_retired = true;
    buffer_fini(&run->cache.listed);
    index_remove(&run->nodes_by_id, node->id);
    list_append(&run->retired, &node->in_run, node);
    run_count_slots(run);
    record_change(run, RECORD_NODE, node);
}

void rank_table_replace(struct node *gone, const struct node *successor)
{
    TEXT_COPY(gone->departure.successor, successor->id);
    if (gone->state == NODE_LOST && gone->rank >= 0)
        error_append(&gone->departure.fate, "; its place now belongs to node %s", successor->id);
    rank_table_retire(gone);
}

void rank_table_remove(struct node *node, const char *why)
{
    rank_table_vacate(node);
    node->state = NODE_REMOVED;
    error_blame(&node->departure.fate, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_REMOVED, -1,
                "node %s was removed from job \"%s\": %s", node->id, node->run->job->name, why);
    node_deactivate(node);
    generations_remove_node(node, NULL);
}

void rank_table_dismiss(struct node *node, const char *why)
{
    rank_table_remove(node, why);
    rank_table_retire(node);
}

static void take_rank_from(struct node *node)
{
    rank_table_vacate(node);
    node->state = NODE_LEAVING;
    node->rank = -1;
    record_notable(node->run, RECORD_NODE, node);
}

static void record_new_ranks(struct run *run, struct rank_table *table)
{
    const bool rewrites = table->closing_count > LIMIT_CLOSINGS;
    if (rewrites) {
        table->closing_count = 0;
        memset(table->closings, 0, sizeof table->closings);
    }
    for (int32_t rank = 0; rank < table->size; rank++) {
        struct node *node = table->by_rank[rank];
        if (node == NULL)
            continue;
        node->rank = rank;
        node->closings = table->closing_count;
        if (rewrites)
            record_change(run, RECORD_NODE, node);
    }
    record_change(run, RECORD_RUN, run);
}

void rank_table_close_ranks(struct run *run, enum role role, bool drops_departing, int32_t holes)
{
    struct rank_table *table = &run->rank_tables[role];
    int32_t kept_holes = table->size - table->present - holes;
    int32_t size = 0;
    int32_t settled = 0;
    for (int32_t rank = 0; rank < table->size; rank++) {
        struct node *node = table->by_rank[rank];
        const bool is_hole = rank_table_holder(table, rank) == NULL;
        const bool is_departing = node != NULL && node->is_departing;
        table->by_rank[rank] = NULL;
        if (is_hole ? !is_departing && kept_holes-- > 0 : !is_departing || !drops_departing) {
            table->by_rank[size++] = node;
            settled += rank < table->settled;
            continue;
        }
        if (table->closing_count++ < LIMIT_CLOSINGS)
            table->closings[table->closing_count - 1] = size;
        if (!is_hole) {
            take_rank_from(node);
        } else if (node != NULL) {
            node->is_departing = false;
            rank_table_retire(node);
        }
    }
    table->size = size;
    table->settled = settled;
    table->lowest_hole = 0;
    table->has_new_ranks = true;
    run_count_slots(run);
    record_new_ranks(run, table);
}

void rank_table_sort_nodes(struct run *run)
{
    struct list rest = {0};
    buffer_fini(&run->cache.listed);
    LIST_EACH (struct node, node, &run->nodes, in_run)
        list_append(&rest, &node->in_run, node);
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        for (int32_t rank = 0; rank < run->rank_tables[role].size; rank++) {
            struct node *node = run->rank_tables[role].by_rank[rank];
            if (node != NULL)
                rank_table_list_last(node);
        }
    }
    LIST_EACH (struct node, node, &rest, in_run)
        rank_table_list_last(node);
}

void rank_table_trim(struct run *run)
{
    const size_t limit = retention_history_limit(run, LIMIT_RETIRED_NODES);
    size_t left = run->retired.count;
    if (left <= run->trim_count)
        return;
    LIST_EACH (struct node, node, &run->retired, in_run) {
        if (left-- <= limit)
            break;
        if (node->member_count == 0) {
            record_drop(run, RECORD_NODE, node);
            retention_refund(run, NODE_BYTES);
            node_free(node);
        }
    }
    /* Nodes that a generation still names must stay. Waiting for the list to grow avoids passing
     * over them at every arrival. */
    const size_t surplus = run->retired.count - MIN(limit, run->retired.count);
    run->trim_count = surplus > 0 ? run->retired.count + surplus / 4 : 0;
}
