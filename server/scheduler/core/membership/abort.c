/* Finish and Abort: the two ways in which a node ends things on purpose. */
#include "server/scheduler/core/parts.h"

#include <inttypes.h>

static void answer(struct waiter *waiter, bool have_all_finished)
{
    const struct scheduler_effects *effects = &waiter->node->run->scheduler->effects;
    effects->finished(effects->context, waiter->caller, waiter->node, have_all_finished);
    scheduler_withdraw(waiter);
}

static void on_waited_enough(struct timer *timer)
{
    answer(CONTAINER_OF(timer, struct waiter, timer), false);
}

/* Under `wait`, a lost rank's work is not done until a replacement has done it. */
static bool have_workers_finished(const struct run *run)
{
    const struct rank_table *workers = &run->rank_tables[run_main_role(run)];
    if (workers->finished == 0 || workers->finished < workers->present)
        return false;
    for (int32_t rank = 0; run->settings.on_failure == POLICY_WAIT && rank < workers->settled;
         rank++) {
        if (workers->by_rank[rank] != NULL && workers->by_rank[rank]->state == NODE_LOST)
            return false;
    }
    return true;
}

static void dismiss_the_unranked(struct run *run)
{
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (node->state == NODE_SPARE || node->state == NODE_LEAVING)
            rank_table_dismiss(node, "the workers have finished without it");
    }
}

bool completion_review(struct run *run)
{
    const struct rank_table *servers = &run->rank_tables[ROLE_SERVER];
    if (!run->have_workers_finished && have_workers_finished(run)) {
        run->have_workers_finished = true;
        record_change(run, RECORD_RUN, run);
        dismiss_the_unranked(run);
        if (servers->finished < servers->present)
            events_announce(run, EVENT_WORKERS_FINISHED, "the workers have finished");
    }
    if (!run->have_workers_finished || servers->finished < servers->present)
        return false;
    dismiss_the_unranked(run);
    while (run->finishers.count > 0)
        answer(list_first(&run->finishers), true);
    run_move(run, RUN_FINISHED);
    return true;
}

static void mark_finished(struct node *node)
{
    struct run *run = node->run;
    struct rank_table *table = &run->rank_tables[node->role];
    if (node->state == NODE_ACTIVE) {
        node->state = NODE_FINISHED;
        table->finished++;
        node_deactivate(node);
        generations_remove_node(node, NULL);
    } else {
        /* It gives its seat back, and the run may still fill. */
        rank_table_vacate(node);
        node->state = NODE_FINISHED;
        node_deactivate(node);
        rank_table_retire(node);
    }
    if (run->nodes.count == 0 && run->state == RUN_FORMING)
        run_move(run, RUN_FINISHED);
    membership_review(run);
}

/* One that is on its way out, or never got into the world, has no share of the work to finish. */
static bool only_leaves(const struct node *node)
{
    const struct run *run = node->run;
    return node->is_departing || node->state == NODE_LEAVING ||
           (node->state == NODE_ACTIVE && node->rank >= run->rank_tables[node->role].settled &&
            !run->change.has_formed);
}

muster_status scheduler_finish(struct node *node, int64_t timeout_ms, void *caller,
                               struct waiter **out, muster_error *error)
{
    struct run *run = node->run;
    const struct scheduler_effects *effects = &run->scheduler->effects;
    *out = NULL;
    if (timeout_ms < 0 || timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "timeoutMs is %" PRId64 "; it must be from 0 to a year", timeout_ms);
    if (run->state == RUN_FAILED && node->state != NODE_REMOVED)
        return run_check_live(run, error);

    if (only_leaves(node))
        scheduler_leave(node, NULL);
    else if (node_check_present(node, NULL) == MUSTER_OK)
        mark_finished(node);
    /* With no room for one more blocked call, the node has finished all the same. */
    if (run_is_live(run) && node->state == NODE_FINISHED && !node->is_retired && timeout_ms > 0 &&
        waiter_new(run, node, caller, timeout_ms, on_waited_enough, out, NULL) == MUSTER_OK)
        list_append(&run->finishers, &(*out)->in_queue, *out);
    else
        effects->finished(effects->context, caller, node, run->state == RUN_FINISHED);
    return MUSTER_OK;
}

/* Forming again cannot mend a link that is blocked. A step committed in between shows that it is
 * not. */
static bool has_link_failed_too_often(const struct member *reporter, const struct member *peer)
{
    const struct generation *generation = reporter->generation;
    struct link_failures *last = &generation->group->link_failures;
    struct link_failures link_failures = {{MIN(reporter->node_number, peer->node_number),
                                           MAX(reporter->node_number, peer->node_number)},
                                          generation->number,
                                          generation->step,
                                          1};
    if (last->nodes[0] == link_failures.nodes[0] && last->nodes[1] == link_failures.nodes[1] &&
        last->generation + 1 == link_failures.generation && last->step == link_failures.step)
        link_failures.count += last->count;
    *last = link_failures;
    return link_failures.count >= LIMIT_LINK_STRIKES;
}

static muster_status abort_generation(struct node *node, const struct abort_request *request,
                                      const struct cause **out, muster_error *error)
{
    struct member *member;
    const muster_status status =
        scheduler_find_member(node, request->communicator_id, request->device, &member, error);
    if (status != MUSTER_OK)
        return status;
    struct generation *generation = member->generation;
    const int32_t rank = request->has_rank ? request->rank : member->rank;
    if (rank < 0 || rank >= generation->size)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "rank is %d, but the communicator has %d members", rank, generation->size);

    /* A rank that times out knows only its neighbour, who may be waiting too. */
    const bool is_first = generation->failure.error.status == MUSTER_OK;
    const struct member *absent =
        is_first && request->reason == MUSTER_REASON_TIMEOUT ? calls_find_absent(generation) : NULL;
    const struct member *blamed = absent != NULL ? absent : &generation->members[rank];
    struct cause cause = cause_of_node(blamed->node);
    error_blame(&cause.error, request->status, request->reason, blamed->rank, "%s",
                request->message);
    if (blamed->rank != rank)
        error_append(&cause.error,
                     "; they are all waiting for rank %d (node %s), which is not in the call",
                     blamed->rank, blamed->node->id);
    if (request->reason == MUSTER_REASON_PEER_ABORTED)
        error_prepend(&cause.error, "rank %d (node %s) aborted", member->rank, node->id);
    if (request->reason == MUSTER_REASON_LINK_FAILED && is_first &&
        has_link_failed_too_often(member, blamed)) {
        cause.error.rank = blamed->node->rank;
        error_prepend(&cause.error, "nodes %s and %s could not talk in %d generations running",
                      node->id, blamed->node->id, LIMIT_LINK_STRIKES);
        run_fail(node->run, &cause);
        return MUSTER_OK;
    }
    generation_fail(generation, &cause);
    *out = &generation->failure;
    return MUSTER_OK;
}

/* Those who wait for the group if this node is among them, and else the generation that it last
 * joined. */
static muster_status abort_group(struct node *node, struct abort_request *request,
                                 const struct cause **out, muster_error *error)
{
    struct group *group = group_find(node, request->key);
    if (group != NULL && waiter_find(node, group, ANY_DEVICE) != NULL) {
        struct cause *cause = &node->run->causes.group_failure;
        *cause = cause_of_node(node);
        node->run->causes.group_failure_ms = node->run->scheduler->now_ms;
        error_blame(&cause->error, request->status, request->reason, node->rank,
                    "%s aborted group \"%s\": %s", node_label_of(node).text, group->key,
                    request->message);
        record_change(node->run, RECORD_RUN, node->run);
        waiter_refuse_all(&group->waiters, &cause->error);
        *out = cause;
        return MUSTER_OK;
    }
    LIST_EACH (const struct member, member, &node->memberships, in_node) {
        if (member->generation->group == group)
            request->communicator_id = member->generation->communicator_id;
    }
    if (request->communicator_id == 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "node %s is not in group \"%.128s\"",
                         node->id, request->key);
    return abort_generation(node, request, out, error);
}

muster_status scheduler_abort(struct node *node, const struct abort_request *stated,
                              const struct cause **out, muster_error *error)
{
    struct run *run = node->run;
    struct abort_request request = *stated;
    if (request.status < 0 || request.status > MUSTER_UNAUTHENTICATED || request.reason < 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "code must be a gRPC status code, and reason must not be negative");
    if (request.status == MUSTER_OK)
        request.status = MUSTER_ABORTED;
    if (request.reason == MUSTER_REASON_NONE)
        request.reason = MUSTER_REASON_PEER_ABORTED;
    if (request.message[0] == '\0')
        request.message = "no reason given";

    *out = &run->causes.first;
    if (run->state == RUN_FAILED)
        return MUSTER_OK;
    muster_status status = node_check_present(node, error);
    if (status == MUSTER_OK)
        status = run_check_live(run, error);
    if (status != MUSTER_OK)
        return status;
    if (request.communicator_id != 0)
        return abort_generation(node, &request, out, error);
    if (request.key != NULL && request.key[0] != '\0')
        return abort_group(node, &request, out, error);

    struct cause cause = cause_of_node(node);
    error_blame(&cause.error, request.status, request.reason, node->rank, "%s aborted the job: %s",
                node_label_of(node).text, request.message);
    run_fail(run, &cause);
    return MUSTER_OK;
}

muster_status scheduler_abort_job(struct run *run, const char *reason, muster_error *error)
{
    if (!run_is_live(run))
        return run->state == RUN_FAILED ? MUSTER_OK : run_check_live(run, error);
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_ABORTED, -1,
                "an operator aborted the job: %s", reason[0] != '\0' ? reason : "no reason given");
    run_fail(run, &cause);
    return MUSTER_OK;
}
