/* A change of size, from its start until it is done or rolled back. */
#include "server/scheduler/core/parts.h"

#define EACH_CHANGING_ROLE(role, run)                                                              \
    for (enum role role = ROLE_WORKER; (role) < ROLE_END; (role)++)                                \
        if ((run)->rosters[role].is_changing)

static const char scaled_in[] = "the job was scaled in";

static void announce(struct run *run, enum event_type type, const char *words)
{
    char sizes[64] = "";
    const struct roster *rosters = run->rosters;
    if (run_main_role(run) == ROLE_WORKER)
        text_append(sizes, sizeof sizes, "%d workers",
                    rosters[ROLE_WORKER].size - rosters[ROLE_WORKER].doomed);
    if (rosters[ROLE_SERVER].size > 0)
        text_append(sizes, sizeof sizes, "%s%d servers", sizes[0] != '\0' ? " and " : "",
                    rosters[ROLE_SERVER].size - rosters[ROLE_SERVER].doomed);
    events_announce(run, type, "%s %s", words, sizes);
}

void scaling_dismiss(struct node *node)
{
    roster_dismiss(node, scaled_in);
}

void scaling_apply(struct run *run, enum role role)
{
    if (run->rosters[role].doomed == 0)
        return;
    run->change.is_applied = true;
    roster_close_ranks(run, role, true, 0);
    /* One that waits for others would wait in vain. The rest go at their own step boundary. */
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        bool needs_others = false;
        LIST_EACH (const struct waiter, waiter, &node->waiters, in_node)
            needs_others |= waiter->group != NULL || waiter->barrier != NULL;
        if (node->state == NODE_LEAVING && needs_others)
            scaling_dismiss(node);
    }
}

static void conclude(struct run *run)
{
    const enum run_state kind = run->change.kind;
    EACH_CHANGING_ROLE(role, run)
    {
        struct roster *roster = &run->rosters[role];
        scaling_apply(run, role);
        /* A job that is finishing does not wait for the rest of its newcomers. */
        const int32_t unfilled = roster->size - roster->settled - roster->newcomers;
        if (unfilled > 0) {
            roster_close_ranks(run, role, false, unfilled);
            *run_wanted_size(run, role) = roster->size;
        }
        roster->settled = roster->size;
        roster->newcomers = 0;
        roster->is_changing = false;
    }
    timer_heap_cancel(&run->scheduler->timers, &run->change.deadline);
    run->change = (struct change){0};
    run_count_seats(run);
    record_change(run, RECORD_RUN, run);
    membership_publish(run);
    if (kind != RUN_ROLLING_BACK)
        announce(run, EVENT_SCALING_DONE, "scaling is done, with");
}

void membership_on_scaling_overdue(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, change.deadline);
    char why[sizeof(struct description)] = "";
    text_append(why, sizeof why, "after %s, %.300s", text_duration(run->change.timeout_ms).text,
                run_describe_scaling(run).text);
    if (scaling_can_roll_back(run))
        scaling_roll_back(run, why);
    else
        conclude(run);
    membership_review(run);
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
    run->change.timeout_ms = timeout_ms != 0 ? timeout_ms : run_patience_ms(run);
    scaling_set_deadline(run);
    run_count_seats(run);
    membership_publish(run);
    announce(run, EVENT_SCALING_STARTED,
             kind == RUN_SCALING_OUT ? "scaling out to" : "scaling in to");
    run->change.sequence = run->event_count;
    record_change(run, RECORD_RUN, run);
}

bool scaling_can_roll_back(const struct run *run)
{
    return run->change.kind == RUN_SCALING_OUT ||
           (run->change.kind == RUN_SCALING_IN && !run->change.is_applied);
}

/* Newcomers go, but for those that can fill a lost rank. */
static void send_newcomers_away(struct run *run, enum role role, const struct cause *cause)
{
    struct roster *roster = &run->rosters[role];
    const int32_t size = roster->settled;
    struct generation *world = roster->world.latest;
    roster->is_changing = world != NULL && world->size > size && run->change.has_formed;
    if (roster->is_changing)
        generation_fail(world, cause);

    int32_t holes = 0;
    for (int32_t rank = 0; rank < size; rank++)
        holes += roster_holder(roster, rank) == NULL;
    roster->has_new_ranks |= roster->newcomers > 0 || run->change.has_formed;
    for (int32_t rank = size; rank < roster->size; rank++) {
        struct node *node = roster->by_rank[rank];
        if (node != NULL && node_is_gone(node)) {
            roster_retire(node);
        } else if (node != NULL && holes-- > 0) {
            roster_unseat(node);
            roster->by_rank[rank] = NULL;
            roster_seat(node, -1);
        } else if (node != NULL) {
            roster_dismiss(node, cause->error.message);
        }
    }
    roster->size = size;
    roster->newcomers = 0;
    roster->lowest_hole = 0;
}

static void spare_the_doomed(struct run *run, enum role role)
{
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (node->role == role && node->is_doomed) {
            node->is_doomed = false;
            record_change(run, RECORD_NODE, node);
        }
    }
    run->rosters[role].doomed = 0;
    run->rosters[role].is_changing = false;
}

void scaling_roll_back(struct run *run, const char *why)
{
    struct change *change = &run->change;
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_ROLLED_BACK, -1,
                "the %s was rolled back: %s",
                change->kind == RUN_SCALING_OUT ? "scale-out" : "scale-in", why);
    EACH_CHANGING_ROLE(role, run)
    {
        if (change->kind == RUN_SCALING_OUT)
            send_newcomers_away(run, role, &cause);
        else
            spare_the_doomed(run, role);
    }
    run->settings.workers = run->rosters[ROLE_WORKER].size;
    run->settings.servers = run->rosters[ROLE_SERVER].size;
    int64_t *wanted = run_wanted_size(run, run_main_role(run));
    if (run->settings.on_failure == POLICY_SHRINK)
        *wanted = MAX(change->old_workers, *wanted);
    change->kind = RUN_ROLLING_BACK;
    change->has_formed = false;
    scaling_set_deadline(run);
    run_count_seats(run);
    record_change(run, RECORD_RUN, run);
    membership_publish(run);
    events_emit(run, EVENT_SCALING_ROLLED_BACK, &cause, 0);
}

/* A shrunken job takes spares in, for as long as no member has been told to stop for them. */
static bool grow(struct run *run)
{
    struct roster *workers = &run->rosters[run_main_role(run)];
    struct change *change = &run->change;
    const int64_t wanted = *run_wanted_size(run, run_main_role(run));
    const int64_t more = MIN(wanted - workers->size, (int64_t)workers->spares.count);
    const bool extends = change->kind == RUN_SCALING_OUT && change->takes_what_comes &&
                         workers->is_changing && !change->is_applied;
    if (more <= 0 || workers->finished > 0 || (run->state != RUN_READY && !extends))
        return false;
    workers->size += (int32_t)more;
    workers->is_changing = change->takes_what_comes = true;
    if (!extends) {
        change->old_workers = wanted;
        scaling_begin(run, RUN_SCALING_OUT, 0);
    }
    return true;
}

/* Members are not stopped for newcomers until those are waiting for them. */
static void call_members(struct run *run, enum role role)
{
    struct roster *roster = &run->rosters[role];
    const struct generation *world = roster->world.latest;
    if (world == NULL || world->communicator_id == roster->resize_due_id ||
        world->failure.error.status != MUSTER_OK || world->size == roster->size - roster->doomed ||
        roster->present < roster->size || roster->world.asking < roster->newcomers)
        return;
    roster->resize_due_id = world->communicator_id;
    run->change.is_applied |= run->change.kind == RUN_SCALING_OUT;
    record_change(run, RECORD_RUN, run);
    struct cause cause = {0};
    error_set(&cause.error, MUSTER_OK, "the %s' world should form again at its next step boundary",
              roster_plural(role));
    events_emit(run, EVENT_RESIZE_DUE, &cause, world->communicator_id);
}

static bool is_done(const struct roster *roster)
{
    const struct generation *world = roster->world.latest;
    if (roster->doomed > 0 || roster->present < roster->size)
        return false;
    return roster->world.generation_count == 0 || roster->size == 0 ||
           (world != NULL && world->failure.error.status == MUSTER_OK &&
            world->size == roster->size && (!world->wants_report || world->reports == world->size));
}

bool scaling_advance(struct run *run)
{
    if (grow(run))
        return true;
    if (run->change.kind == 0)
        return false;

    bool is_finishing = run->rosters[ROLE_WORKER].finished > 0;
    bool are_all_done = true;
    EACH_CHANGING_ROLE(role, run)
    {
        const struct roster *roster = &run->rosters[role];
        if (roster->doomed > 0 && (roster->world.generation_count == 0 ||
                                   roster->world.asking > 0 || roster->doomed == roster->size)) {
            scaling_apply(run, role);
            return true;
        }
        call_members(run, role);
        is_finishing |= roster->finished > 0;
        are_all_done &= is_done(roster);
    }
    if (!are_all_done && is_finishing && run->change.kind == RUN_SCALING_OUT &&
        !run->change.has_formed)
        scaling_roll_back(run, "the job is finishing");
    else if (are_all_done || is_finishing)
        conclude(run);
    return are_all_done || is_finishing;
}
