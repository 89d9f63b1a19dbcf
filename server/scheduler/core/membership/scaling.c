#include "server/scheduler/core/membership/scaling.h"

#include "common/base/error.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/membership/epoch.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/services/events.h"

#define EACH_CHANGING_ROLE(role, run)                                                              \
    for (enum role role = ROLE_WORKER; (role) < ROLE_END; (role)++)                                \
        if ((run)->rank_tables[role].is_changing)

static const char scaled_in[] = "the job was scaled in";

static void announce(struct run *run, enum event_type type, const char *words)
{
    char sizes[64] = "";
    const struct rank_table *rank_tables = run->rank_tables;
    if (run_main_role(run) == ROLE_WORKER)
        text_append(sizes, sizeof sizes, "%d workers",
                    rank_tables[ROLE_WORKER].size - rank_tables[ROLE_WORKER].departing);
    if (rank_tables[ROLE_SERVER].size > 0)
        text_append(sizes, sizeof sizes, "%s%d servers", sizes[0] != '\0' ? " and " : "",
                    rank_tables[ROLE_SERVER].size - rank_tables[ROLE_SERVER].departing);
    events_announce(run, type, "%s %s", words, sizes);
}

void scaling_dismiss(struct node *node)
{
    rank_table_dismiss(node, scaled_in);
}

void scaling_apply(struct run *run, enum role role)
{
    if (run->rank_tables[role].departing == 0)
        return;
    run->change.is_applied = true;
    rank_table_close_ranks(run, role, true, 0);
    /* A leaving node that is waiting for others would wait in vain, so it goes now. The rest go at
     * their own step boundary. */
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        bool needs_others = false;
        LIST_EACH (const struct waiter, waiter, &node->waiters, in_node)
            needs_others |= waiter->group != NULL || waiter->barrier != NULL;
        if (node->state == NODE_LEAVING && needs_others)
            scaling_dismiss(node);
    }
}

void scaling_conclude(struct run *run)
{
    const enum run_state kind = run->change.kind;
    EACH_CHANGING_ROLE(role, run)
    {
        struct rank_table *table = &run->rank_tables[role];
        scaling_apply(run, role);
        /* A job that is finishing does not wait for the rest of its newcomers. */
        const int32_t unfilled = table->size - table->settled - table->newcomers;
        if (unfilled > 0) {
            rank_table_close_ranks(run, role, false, unfilled);
            *run_wanted_size(run, role) = table->size;
        }
        table->settled = table->size;
        table->newcomers = 0;
        table->is_changing = false;
    }
    timer_heap_cancel(&run->scheduler->timers, &run->change.deadline);
    run->change = (struct size_change){0};
    run_count_slots(run);
    record_change(run, RECORD_RUN, run);
    membership_publish(run);
    if (kind != RUN_ROLLING_BACK)
        announce(run, EVENT_SCALING_DONE, "scaling is done, with");
}

void scaling_set_deadline(struct run *run)
{
    timer_heap_set(&run->scheduler->timers, &run->change.deadline,
                   run_deadline_ms(run, run->change.timeout_ms),
                   run->scheduler->on_scaling_overdue);
}

void scaling_begin(struct run *run, enum run_state kind, int64_t timeout_ms)
{
    run->change.kind = kind;
    run->change.timeout_ms = timeout_ms != 0 ? timeout_ms : run_join_timeout_ms(run);
    scaling_set_deadline(run);
    run_count_slots(run);
    membership_publish(run);
    announce(run, EVENT_SCALING_STARTED,
             kind == RUN_SCALING_OUT ? "scaling out to" : "scaling in to");
    run->change.sequence = run->event_log.total;
    record_change(run, RECORD_RUN, run);
}

bool scaling_can_roll_back(const struct run *run)
{
    return run->change.kind == RUN_SCALING_OUT ||
           (run->change.kind == RUN_SCALING_IN && !run->change.is_applied);
}

/* Removes a scale-out's newcomers, except for those that can fill a lost rank. */
static void remove_newcomers(struct run *run, enum role role, const struct cause *cause)
{
    struct rank_table *table = &run->rank_tables[role];
    const int32_t size = table->settled;
    struct generation *world = table->world.latest;
    table->is_changing = world != NULL && world->size > size && run->change.has_formed;
    if (table->is_changing)
        generation_fail(world, cause);

    int32_t holes = 0;
    for (int32_t rank = 0; rank < size; rank++)
        holes += rank_table_holder(table, rank) == NULL;
    table->has_new_ranks |= table->newcomers > 0 || run->change.has_formed;
    for (int32_t rank = size; rank < table->size; rank++) {
        struct node *node = table->by_rank[rank];
        if (node != NULL && node_is_gone(node)) {
            rank_table_retire(node);
        } else if (node != NULL && holes-- > 0) {
            rank_table_vacate(node);
            table->by_rank[rank] = NULL;
            rank_table_assign(node, -1);
        } else if (node != NULL) {
            rank_table_dismiss(node, cause->error.message);
        }
    }
    table->size = size;
    table->newcomers = 0;
    table->lowest_hole = 0;
}

static void keep_departing_nodes(struct run *run, enum role role)
{
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (node->role == role && node->is_departing) {
            node->is_departing = false;
            record_change(run, RECORD_NODE, node);
        }
    }
    run->rank_tables[role].departing = 0;
    run->rank_tables[role].is_changing = false;
}

void scaling_roll_back(struct run *run, const char *why)
{
    struct size_change *change = &run->change;
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_ROLLED_BACK, -1,
                "the %s was rolled back: %s",
                change->kind == RUN_SCALING_OUT ? "scale-out" : "scale-in", why);
    EACH_CHANGING_ROLE(role, run)
    {
        if (change->kind == RUN_SCALING_OUT)
            remove_newcomers(run, role, &cause);
        else
            keep_departing_nodes(run, role);
    }
    run->settings.workers = run->rank_tables[ROLE_WORKER].size;
    run->settings.servers = run->rank_tables[ROLE_SERVER].size;
    int64_t *wanted = run_wanted_size(run, run_main_role(run));
    if (run->settings.on_failure == POLICY_SHRINK)
        *wanted = MAX(change->old_workers, *wanted);
    change->kind = RUN_ROLLING_BACK;
    change->has_formed = false;
    scaling_set_deadline(run);
    run_count_slots(run);
    record_change(run, RECORD_RUN, run);
    membership_publish(run);
    events_emit(run, EVENT_SCALING_ROLLED_BACK, &cause, 0);
}

/* Starts or extends the scale-out by which a shrunken job takes in spares, and returns whether it
 * did. It can be extended until members have been told to stop for it. */
static bool grow(struct run *run)
{
    struct rank_table *workers = &run->rank_tables[run_main_role(run)];
    struct size_change *change = &run->change;
    const int64_t wanted = *run_wanted_size(run, run_main_role(run));
    const int64_t more = MIN(wanted - workers->size, (int64_t)workers->spares.count);
    const bool extends = change->kind == RUN_SCALING_OUT && change->is_open_ended &&
                         workers->is_changing && !change->is_applied;
    if (more <= 0 || workers->finished > 0 || (run->state != RUN_READY && !extends))
        return false;
    workers->size += (int32_t)more;
    workers->is_changing = change->is_open_ended = true;
    if (!extends) {
        change->old_workers = wanted;
        scaling_begin(run, RUN_SCALING_OUT, 0);
    }
    return true;
}

/* Tells the members to form the world again. They are not stopped until all newcomers are waiting
 * for them. */
static void announce_resize(struct run *run, enum role role)
{
    struct rank_table *table = &run->rank_tables[role];
    const struct generation *world = table->world.latest;
    if (world == NULL || world->communicator_id == table->resize_due_id ||
        world->failure.error.status != MUSTER_OK || world->size == table->size - table->departing ||
        table->present < table->size || table->world.arrived_count < table->newcomers)
        return;
    table->resize_due_id = world->communicator_id;
    run->change.is_applied |= run->change.kind == RUN_SCALING_OUT;
    record_change(run, RECORD_RUN, run);
    struct cause cause = {0};
    error_set(&cause.error, MUSTER_OK, "the %s' world should form again at its next step boundary",
              role_plural(role));
    events_emit(run, EVENT_RESIZE_DUE, &cause, world->communicator_id);
}

static bool is_done(const struct rank_table *table)
{
    const struct generation *world = table->world.latest;
    if (table->departing > 0 || table->present < table->size)
        return false;
    return table->world.generation_count == 0 || table->size == 0 ||
           (world != NULL && world->failure.error.status == MUSTER_OK &&
            world->size == table->size && (!world->wants_report || world->reports == world->size));
}

bool scaling_advance(struct run *run)
{
    if (grow(run))
        return true;
    if (run->change.kind == 0)
        return false;

    bool is_finishing = run->rank_tables[ROLE_WORKER].finished > 0;
    bool are_all_done = true;
    EACH_CHANGING_ROLE(role, run)
    {
        const struct rank_table *table = &run->rank_tables[role];
        if (table->departing > 0 &&
            (table->world.generation_count == 0 || table->world.arrived_count > 0 ||
             table->departing == table->size)) {
            scaling_apply(run, role);
            return true;
        }
        announce_resize(run, role);
        is_finishing |= table->finished > 0;
        are_all_done &= is_done(table);
    }
    if (!are_all_done && is_finishing && run->change.kind == RUN_SCALING_OUT &&
        !run->change.has_formed)
        scaling_roll_back(run, "the job is finishing");
    else if (are_all_done || is_finishing)
        scaling_conclude(run);
    return are_all_done || is_finishing;
}
