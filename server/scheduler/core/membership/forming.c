/* A run's first forming: who gets a seat, when it starts, and which ranks they get. */
#include "server/scheduler/core/launcher_parts.h"

#include <stdlib.h>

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
 * sorted in the table itself, and queue in lists while it is rewritten. */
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

static void start(struct run *run)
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

static bool can_start_with_fewer(const struct run *run)
{
    const enum role role = run_main_role(run);
    return run->settings.on_failure == POLICY_SHRINK &&
           (role == ROLE_SERVER || is_full(run, ROLE_SERVER)) &&
           run->rank_tables[role].present >= run->settings.min_workers;
}

static bool start_with_fewer(struct run *run)
{
    if (!can_start_with_fewer(run))
        return false;
    start(run);
    membership_review(run);
    return true;
}

static void on_settled(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, settle.timer);
    /* Launchers have told their processes how many they will be, or are about to. Those may take
     * longer to load than a short settle time, so they get more. */
    const struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    const int64_t due_ms = run->settle.arrived_ms + LIMIT_HELD_SEAT_MS;
    run->settle.has_settled = true;
    if (rendezvous != NULL && run->scheduler->now_ms < due_ms &&
        (rendezvous->waiting_count > 0 || run_holds_a_slot(run, run_main_role(run))))
        timer_heap_set(&run->scheduler->timers, timer, due_ms, on_settled);
    else
        start_with_fewer(run);
}

static void on_not_formed(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, deadline);
    if (start_with_fewer(run))
        return;
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                "the job did not form in %s: %s",
                text_duration(run->scheduler->now_ms - run->started_ms).text,
                run_describe_forming(run).text);
    run_fail(run, &cause);
}

void forming_set_deadlines(struct run *run, int64_t timeout_ms)
{
    struct timer_heap *timers = &run->scheduler->timers;
    const int64_t now_ms = run->settle.arrived_ms = run_deadline_ms(run, 0);
    run->settle.has_settled = false;
    /* A deadline that only lost nodes had set does not bind the next. */
    if (run->deadline.order == 0 || now_ms + timeout_ms < run->deadline.due_ms ||
        run->nodes.count == 1)
        timer_heap_set(timers, &run->deadline, now_ms + timeout_ms, on_not_formed);
    if (run->settings.on_failure == POLICY_SHRINK)
        timer_heap_set(timers, &run->settle.timer, now_ms + run->settings.settle_time_ms,
                       on_settled);
}

/* Seats either the nodes whose ranks were reserved for them, or the others. */
static void promote_spares(struct run *run, enum role role, bool takes_reserved)
{
    struct rank_table *table = &run->rank_tables[role];
    int32_t held = -1; /* Counted only if a node without a rank needs to know. */
    LIST_EACH (struct node, node, &table->spares, in_spares) {
        const int32_t wish = node->requested_rank;
        if (is_full(run, role))
            break;
        if (node->is_rank_reserved != takes_reserved || wish >= table->size ||
            (wish >= 0 && table->by_rank[wish] != NULL))
            continue;
        if (wish < 0 && held < 0)
            held = run_held_slots(run, role);
        if (wish < 0 && table->present + held >= table->size)
            continue;
        node->state = NODE_WAITING;
        rank_table_count_in(node);
        record_change(run, RECORD_NODE, node);
        groups_unpark(node);
    }
}

/* Whether the run waits neither for a settle time nor for any launcher's process. Launchers that
 * were placed with fewer have waited out the settle time already. */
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
        (can_start_with_fewer(run) && have_launchers_come(run)))
        start(run);
}
