/* The table of a role's ranks, and the counts that go with it. */
#include "server/scheduler/core/parts.h"

#include <stdlib.h>
#include <string.h>

const char *roster_plural(enum role role)
{
    return role == ROLE_SERVER ? "servers" : "workers";
}

bool roster_reserve(struct roster *roster, int64_t capacity)
{
    if (capacity < roster->capacity)
        return true;
    struct node **by_rank = calloc((size_t)capacity + 1, sizeof(struct node *));
    if (by_rank == NULL)
        return false;
    if (roster->by_rank != NULL)
        memcpy(by_rank, roster->by_rank, (size_t)roster->capacity * sizeof(struct node *));
    free(roster->by_rank);
    roster->by_rank = by_rank;
    roster->capacity = (int32_t)capacity + 1;
    return true;
}

void roster_list_last(struct node *node)
{
    node->order = ++node->run->order_count;
    list_append(&node->run->nodes, &node->in_run, node);
}

bool roster_add(struct node *node)
{
    struct run *run = node->run;
    if (!index_add(&run->nodes_by_id, node->id))
        return false;
    roster_list_last(node);
    if (node->state == NODE_SPARE)
        list_append(&run->rosters[node->role].spares, &node->in_spares, node);
    run_count_seats(run);
    return true;
}

void roster_count_in(struct node *node)
{
    struct roster *roster = &node->run->rosters[node->role];
    const int32_t rank = node->state == NODE_WAITING ? node->requested_rank : node->rank;
    list_remove(&node->in_spares);
    if (rank >= 0)
        roster->by_rank[rank] = node;
    roster->present++;
    roster->newcomers += node->rank >= roster->settled;
    roster->doomed += node->is_doomed;
    roster->finished += node->state == NODE_FINISHED;
    run_count_seats(node->run);
}

void roster_seat(struct node *node, int32_t rank)
{
    struct roster *roster = &node->run->rosters[node->role];
    while (rank < 0 && roster_holder(roster, roster->lowest_hole) != NULL)
        roster->lowest_hole++;
    if (rank < 0)
        rank = roster->lowest_hole;
    if (roster->by_rank[rank] != NULL)
        roster_replace(roster->by_rank[rank], node);

    node->rank = rank;
    node->closings = roster->closing_count;
    node->state = NODE_ACTIVE;
    roster_count_in(node);
    roster->has_new_ranks = true;
    record_news(node->run, RECORD_NODE, node);
    record_change(node->run, RECORD_RUN, node->run);
    groups_unpark(node);
}

void roster_unseat(struct node *node)
{
    struct roster *roster = &node->run->rosters[node->role];
    list_remove(&node->in_spares);
    if (node->state != NODE_WAITING && node->state != NODE_ACTIVE)
        return;
    if (node->state == NODE_WAITING && node->requested_rank >= 0)
        roster->by_rank[node->requested_rank] = NULL;
    roster->present--;
    roster->newcomers -= node->rank >= roster->settled;
    roster->doomed -= node->is_doomed;
    roster->lowest_hole = MAX(MIN(roster->lowest_hole, node->rank), 0);
    node->is_doomed = false;
    run_count_seats(node->run);
}

void roster_retire(struct node *node)
{
    struct run *run = node->run;
    struct roster *roster = &run->rosters[node->role];
    if (node->rank >= 0 && roster->by_rank[node->rank] == node)
        roster->by_rank[node->rank] = NULL;
    if (!node->is_retired)
        retention_charge(run, NODE_BYTES);
    node->is_retired = true;
    buffer_fini(&run->listed);
    index_remove(&run->nodes_by_id, node->id);
    list_append(&run->retired, &node->in_run, node);
    run_count_seats(run);
    record_change(run, RECORD_NODE, node);
}

void roster_replace(struct node *gone, const struct node *successor)
{
    TEXT_COPY(gone->successor, successor->id);
    if (gone->state == NODE_LOST && gone->rank >= 0)
        error_append(&gone->fate, "; its place now belongs to node %s", successor->id);
    roster_retire(gone);
}

void roster_remove(struct node *node, const char *why)
{
    roster_unseat(node);
    node->state = NODE_REMOVED;
    error_blame(&node->fate, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_REMOVED, -1,
                "node %s was removed from job \"%s\": %s", node->id, node->run->job->name, why);
    node_release(node);
    generations_part_with(node, NULL);
}

void roster_dismiss(struct node *node, const char *why)
{
    roster_remove(node, why);
    roster_retire(node);
}

static void take_rank_from(struct node *node)
{
    roster_unseat(node);
    node->state = NODE_LEAVING;
    node->rank = -1;
    record_news(node->run, RECORD_NODE, node);
}

static void record_new_ranks(struct run *run, struct roster *roster)
{
    const bool rewrites = roster->closing_count > LIMIT_CLOSINGS;
    if (rewrites) {
        roster->closing_count = 0;
        memset(roster->closings, 0, sizeof roster->closings);
    }
    for (int32_t rank = 0; rank < roster->size; rank++) {
        struct node *node = roster->by_rank[rank];
        if (node == NULL)
            continue;
        node->rank = rank;
        node->closings = roster->closing_count;
        if (rewrites)
            record_change(run, RECORD_NODE, node);
    }
    record_change(run, RECORD_RUN, run);
}

void roster_close_ranks(struct run *run, enum role role, bool drops_doomed, int32_t holes)
{
    struct roster *roster = &run->rosters[role];
    int32_t kept_holes = roster->size - roster->present - holes;
    int32_t size = 0;
    int32_t settled = 0;
    for (int32_t rank = 0; rank < roster->size; rank++) {
        struct node *node = roster->by_rank[rank];
        const bool is_hole = roster_holder(roster, rank) == NULL;
        const bool is_doomed = node != NULL && node->is_doomed;
        roster->by_rank[rank] = NULL;
        if (is_hole ? !is_doomed && kept_holes-- > 0 : !is_doomed || !drops_doomed) {
            roster->by_rank[size++] = node;
            settled += rank < roster->settled;
            continue;
        }
        if (roster->closing_count++ < LIMIT_CLOSINGS)
            roster->closings[roster->closing_count - 1] = size;
        if (!is_hole) {
            take_rank_from(node);
        } else if (node != NULL) {
            node->is_doomed = false;
            roster_retire(node);
        }
    }
    roster->size = size;
    roster->settled = settled;
    roster->lowest_hole = 0;
    roster->has_new_ranks = true;
    run_count_seats(run);
    record_new_ranks(run, roster);
}

void roster_sort_nodes(struct run *run)
{
    struct list rest = {0};
    buffer_fini(&run->listed);
    LIST_EACH (struct node, node, &run->nodes, in_run)
        list_append(&rest, &node->in_run, node);
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        for (int32_t rank = 0; rank < run->rosters[role].size; rank++) {
            struct node *node = run->rosters[role].by_rank[rank];
            if (node != NULL)
                roster_list_last(node);
        }
    }
    LIST_EACH (struct node, node, &rest, in_run)
        roster_list_last(node);
}

void roster_trim(struct run *run)
{
    const size_t limit = retention_history_limit(run, LIMIT_RETIRED_NODES);
    size_t left = run->retired.count;
    if (left <= run->trim_count)
        return;
    LIST_EACH (struct node, node, &run->retired, in_run) {
        if (left-- <= limit)
            break;
        if (node->seats == 0) {
            record_drop(run, RECORD_NODE, node);
            retention_refund(run, NODE_BYTES);
            node_free(node);
        }
    }
    /* Those that a generation still names must stay, and are not worth a look at every arrival. */
    const size_t surplus = run->retired.count - MIN(limit, run->retired.count);
    run->trim_count = surplus > 0 ? run->retired.count + surplus / 4 : 0;
}
