/* Finish and Abort: the two ways in which a node ends things on purpose. */
#include "server/scheduler/parts.h"

#include <inttypes.h>

static void answer(struct waiter *waiter, bool have_all_finished)
{
    const struct scheduler_effects *effects = &waiter->node->run->scheduler->effects;
    effects->finished(effects->context, waiter->caller, waiter->node, have_all_finished);
    scheduler_withdraw(waiter);
}

static void on_waited_enough(struct alarm *alarm)
{
    answer(CONTAINER_OF(alarm, struct waiter, alarm), false);
}

static void mark_finished(struct node *node)
{
    struct run *run = node->run;
    struct roster *roster = &run->rosters[node->role];
    node->state = NODE_FINISHED;
    node->call.communicator_id = 0;
    if (node->rank < 0) {
        /* It gives its seat back, and the run may still fill. */
        roster_retire(node);
        if (run->nodes.count == 0)
            run_move(run, RUN_FINISHED);
        return;
    }

    muster_error finished;
    error_set(&finished, MUSTER_FAILED_PRECONDITION, "node %s has finished", node->id);
    roster->finished++;
    scheduler_record((struct record){RECORD_NODE, .run = run, .node = node});
    agenda_cancel(&run->scheduler->agenda, &node->alarm);
    waiter_refuse_all(&node->waiters, &finished);
    LIST_EACH (struct member, member, &node->memberships, in_node)
        generation_depart(member);
    groups_review(run);

    if ((size_t)run->rosters[ROLE_WORKER].finished + (size_t)run->rosters[ROLE_SERVER].finished ==
        run->nodes.count) {
        while (run->finishers.count > 0)
            answer(list_first(&run->finishers), true);
        run_move(run, RUN_FINISHED);
    } else if (node->role == ROLE_WORKER && roster->finished == roster->size) {
        events_emit(run, EVENT_WORKERS_FINISHED, NULL, 0);
    }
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
    if (run->state == RUN_FAILED)
        return run_check_live(run, error);

    if (node->state != NODE_FINISHED)
        mark_finished(node);
    /* With no room for one more blocked call, the node has finished all the same. */
    if (run_is_live(run) && node->rank >= 0 && timeout_ms > 0 &&
        waiter_new(node, caller, timeout_ms, on_waited_enough, out, NULL) == MUSTER_OK)
        list_append(&run->finishers, &(*out)->in_queue, *out);
    else
        effects->finished(effects->context, caller, node, run->state == RUN_FINISHED);
    return MUSTER_OK;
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
    const struct member *absent =
        request->reason == MUSTER_REASON_TIMEOUT ? calls_find_absent(generation) : NULL;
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
        struct cause *cause = &node->run->group_failure;
        *cause = cause_of_node(node);
        node->run->group_failure_ms = node->run->scheduler->now_ms;
        error_blame(&cause->error, request->status, request->reason, node->rank,
                    "%s aborted group \"%s\": %s", node_label_of(node).text, group->key,
                    request->message);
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

    *out = &run->first_cause;
    if (run->state == RUN_FAILED)
        return MUSTER_OK;
    if (node->state == NODE_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "node %s has finished", node->id);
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
