/* The nodes of a run, and their ranks. */
#include "server/scheduler/parts.h"

#include <stdlib.h>
#include <string.h>

struct node *node_new(struct run *run, const struct registration *request)
{
    struct node *node = malloc(sizeof *node);
    if (node == NULL)
        return NULL;
    *node = (struct node){
        .run = run,
        .identity = *request->identity,
        .role = (enum role)request->role,
        .state = NODE_WAITING,
        .rank = -1,
        .requested_rank = request->has_rank ? request->rank : -1,
        .join_timeout_ms = request->join_timeout_ms,
        .cpu_mask_size = request->cpu_mask_size,
        .pid = request->pid,
        .can_probe = request->can_probe,
    };
    TEXT_COPY(node->id, request->node_id);
    TEXT_COPY(node->incarnation, request->incarnation);
    TEXT_COPY(node->locality, request->locality);
    TEXT_COPY(node->address, request->address);
    TEXT_COPY(node->fingerprint, request->fingerprint);
    TEXT_COPY(node->version, request->version);
    if (request->cpu_mask_size > 0)
        memcpy(node->cpu_mask, request->cpu_mask, request->cpu_mask_size);

    scheduler_random_hex(run->scheduler, node->lease, TOKEN_DIGITS);
    if (!index_add(&run->scheduler->nodes_by_lease, node->lease)) {
        free(node);
        return NULL;
    }
    return node;
}

void node_free(struct node *node)
{
    LIST_EACH (struct waiter, waiter, &node->waiters, in_node)
        scheduler_withdraw(waiter);
    liveness_stop(node);
    index_remove(&node->run->scheduler->nodes_by_lease, node->lease);
    index_remove(&node->run->nodes_by_id, node->id);
    list_remove(&node->in_run);
    free(node);
}

struct node_label node_label_of(const struct node *node)
{
    struct node_label label = {""};
    if (node->rank < 0)
        text_append(label.text, sizeof label.text, "node %s", node->id);
    else
        text_append(label.text, sizeof label.text, "%s %d (node %s)",
                    node->role == ROLE_SERVER ? "server" : "rank", node->rank, node->id);
    return label;
}

struct cause cause_of_node(const struct node *node)
{
    struct cause cause = {0};
    TEXT_COPY(cause.node_id, node->id);
    return cause;
}

static int compare_nodes(const void *a_pointer, const void *b_pointer)
{
    const struct node *a = *(struct node *const *)a_pointer;
    const struct node *b = *(struct node *const *)b_pointer;
    const int order = a->run->settings.order == ORDER_LOCALITY
                          ? text_compare_natural(a->locality, b->locality)
                          : 0;
    return order != 0 ? order : text_compare_natural(a->id, b->id);
}

/* Those that asked for a rank have it; the rest fill the gaps in order. Needs no memory: they are
 * sorted in the table itself, and queue in the run's list while it is rewritten. */
static void give_ranks(struct run *run, enum role role)
{
    struct roster *roster = &run->rosters[role];
    size_t count = 0;
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (node->role == role)
            roster->by_rank[count++] = node;
    }
    qsort(roster->by_rank, count, sizeof(struct node *), compare_nodes);

    struct list choosers = {0};
    struct list others = {0};
    for (size_t i = 0; i < count; i++) {
        struct node *node = roster->by_rank[i];
        list_append(node->requested_rank >= 0 ? &choosers : &others, &node->in_run, node);
        roster->by_rank[i] = NULL;
    }
    LIST_EACH (struct node, node, &choosers, in_run)
        roster->by_rank[node->requested_rank] = node;
    for (int32_t rank = 0; rank < roster->size; rank++) {
        struct node *node =
            roster->by_rank[rank] != NULL ? roster->by_rank[rank] : list_first(&others);
        roster->by_rank[rank] = node;
        node->rank = rank;
        node->state = NODE_ACTIVE;
        list_append(&run->nodes, &node->in_run, node);
        scheduler_record((struct record){RECORD_NODE, .run = run, .node = node});
    }
}

bool roster_add(struct node *node)
{
    struct run *run = node->run;
    struct roster *roster = &run->rosters[node->role];
    if (!index_add(&run->nodes_by_id, node->id))
        return false;
    list_append(&run->nodes, &node->in_run, node);
    roster->present++;
    if (node->requested_rank >= 0)
        roster->by_rank[node->requested_rank] = node;
    liveness_hear(node);
    scheduler_record((struct record){RECORD_NODE, .run = run, .node = node});

    if ((int64_t)run->nodes.count < run->settings.workers + run->settings.servers) {
        run_must_form_by(run, run->scheduler->now_ms + node->join_timeout_ms);
        return true;
    }
    give_ranks(run, ROLE_WORKER);
    give_ranks(run, ROLE_SERVER);
    run->epoch++;
    run_move(run, RUN_READY);
    groups_review(run);
    return true;
}

void roster_retire(struct node *node)
{
    struct run *run = node->run;
    struct roster *roster = &run->rosters[node->role];
    muster_error error;
    if (node->fate != NULL)
        error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_EVICTED, -1, "node %s %s", node->id,
                    node->fate);
    else
        error_set(&error, MUSTER_FAILED_PRECONDITION, "node %s has finished", node->id);
    scheduler_record((struct record){RECORD_NODE, .run = run, .node = node});
    liveness_stop(node);
    waiter_refuse_all(&node->waiters, &error);
    events_end_stream(node, node->fate != NULL ? &error : NULL);

    roster->present--;
    if (node->requested_rank >= 0)
        roster->by_rank[node->requested_rank] = NULL;
    index_remove(&run->nodes_by_id, node->id);
    list_append(&run->retired, &node->in_run, node);
    if (run->retired.count > LIMIT_RETIRED_NODES)
        node_free(list_first(&run->retired));
}
