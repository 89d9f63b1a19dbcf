#include "server/scheduler/core/membership/abort.h"

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/call_reports.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/groups/group.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_state.h"
#include "server/scheduler/core/waiter.h"

/* Counts a failure of the link between two members, and returns whether the run should give up.
 * Forming again cannot mend a link that is blocked. A step that was committed in between shows that
 * the link is not blocked, and resets the count. */
static bool has_link_failed_too_often(const struct member *reporter, const struct member *peer)
{
    const struct generation *generation = reporter->generation;
    struct link_failures *last = &generation->group->link_failures;
    struct link_failures link_failures = {
        .nodes = {MIN(reporter->node_number, peer->node_number),
                  MAX(reporter->node_number, peer->node_number)},
        .generation = generation->number,
        .step = generation->step,
        .count = 1,
    };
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

    /* A rank that times out can blame only its neighbour, which may be waiting too. So blame the
     * member that is in no call, if there is one. */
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

/* If the node is waiting for the group, this refuses all of the group's waiters. Otherwise it
 * aborts the generation that the node last joined. */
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
