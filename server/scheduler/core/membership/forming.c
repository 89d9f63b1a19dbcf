#include "server/scheduler/core/membership/forming.h"

#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/group_queue.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/membership/epoch.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"

static int compare_nodes(const void *a_pointer, const void *b_pointer)
{
    const struct node *a = *(struct node *const *)a_pointer;
    const struct node *b = *(struct node *const *)b_pointer;
    const int order = a->run->settings.order == ORDER_LOCALITY
                          ? text_compare_natural(a->locality, b->locality)
                          : 0;
    return order != 0 ? order : text_compare_natural(a->id, b->id);
}

/* Nodes that asked for a rank get it, and the rest fill the gaps in order. This cannot fail,
 * because it allocates nothing: the nodes are sorted in the table itself, and are kept in lists
 * while it is rewritten. */
static void give_ranks(struct run *run, enum role role)
{
    struct rank_table *table = &run->rank_tables[role];
    size_t count = 0;
    for (int32_t rank = 0; rank < table->size; rank++)
        table->by_rank[rank] = NULL;
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (node->role == role && node->state == NODE_WAITING)
            table->by_rank[count++] = node;
    }
    qsort(table->by_rank, count, sizeof(struct node *), compare_nodes);

    struct list choosers = {0};
    struct list others = {0};
    for (size_t i = 0; i < count; i++) {
        struct node *node = table->by_rank[i];
        list_append(node->requested_rank >= 0 ? &choosers : &others, &node->in_spares, node);
        table->by_rank[i] = NULL;
    }
    for (struct node *node; (node = list_pop(&choosers)) != NULL;)
        table->by_rank[node->requested_rank] = node;
    for (int32_t rank = 0; rank < table->size; rank++) {
        struct node *node = table->by_rank[rank] != NULL ? table->by_rank[rank] : list_pop(&others);
        if (node == NULL)
            continue;
        table->by_rank[rank] = node;
        node->rank = rank;
        node->state = NODE_ACTIVE;
        record_change(run, RECORD_NODE, node);
    }
    rank_table_close_ranks(run, role, false, table->size - table->present);
}

void forming_start(struct run *run)
{
    timer_heap_cancel(&run->scheduler->timers, &run->settle.timer);
    give_ranks(run, ROLE_WORKER);
    give_ranks(run, ROLE_SERVER);
    membership_publish(run);
}

static bool is_full(const struct run *run, enum role role)
{
    return run->rank_tables[role].present == run->rank_tables[role].size;
}

bool forming_can_start_with_fewer(const struct run *run)
{
    const enum role role = run_main_role(run);
    return run->settings.on_failure == POLICY_SHRINK &&
           (role == ROLE_SERVER || is_full(run, ROLE_SERVER)) &&
           run->rank_tables[role].present >= run->settings.min_workers;
}

/* Gives free slots to spares: either to those whose ranks were reserved for them, or to the
 * others. */
static void promote_spares(struct run *run, enum role role, bool takes_reserved)
{
    struct rank_table *table = &run->rank_tables[role];
    int32_t held = -1; /* Counted only if a node without a rank needs to know. */
    LIST_EACH (struct node, node, &table->spares, in_spares) {
        const int32_t wanted_rank = node->requested_rank;
        if (is_full(run, role))
            break;
        if (node->is_rank_reserved != takes_reserved || wanted_rank >= table->size ||
            (wanted_rank >= 0 && table->by_rank[wanted_rank] != NULL))
            continue;
        if (wanted_rank < 0 && held < 0)
            held = run_held_slots(run, role);
        if (wanted_rank < 0 && table->present + held >= table->size)
            continue;
        node->state = NODE_WAITING;
        rank_table_count_in(node);
        record_change(run, RECORD_NODE, node);
        groups_unpark(node);
    }
}

/* Whether the run need wait neither for the settle time nor for any launcher's process. Launchers
 * that were placed with fewer ranks have waited out the settle time already. */
static bool have_launchers_come(const struct run *run)
{
    const struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    return rendezvous != NULL && !run_holds_a_slot(run, run_main_role(run)) &&
           (reservations_have_settled(rendezvous, run) ||
            (run->settle.has_settled && rendezvous->waiting_count == 0));
}

void forming_review(struct run *run)
{
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        promote_spares(run, role, true);
        promote_spares(run, role, false);
    }
    if ((is_full(run, ROLE_WORKER) && is_full(run, ROLE_SERVER)) ||
        (forming_can_start_with_fewer(run) && have_launchers_come(run)))
        forming_start(run);
}
