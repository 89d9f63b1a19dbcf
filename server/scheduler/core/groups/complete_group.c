#include "server/scheduler/core/groups/complete_group.h"

#include <inttypes.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/deadlock.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/groups/group.h"
#include "server/scheduler/core/groups/group_queue.h"
#include "server/scheduler/core/groups/member_placement.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/membership/scaling.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/status/describe.h"
#include "server/scheduler/core/waiter.h"

static struct description describe_wait(const struct waiter *waiter)
{
    struct run *run = waiter->run;
    const struct group *group = waiter->group;
    struct description why = {"the node is a spare, and no rank came free"};
    if (waiter->is_parked)
        return why;
    const bool lacks_nodes =
        run->state == RUN_FORMING ||
        (group->world_of != 0 && run->rank_tables[group->world_of].present < group->size);
    if (!waiter_reuse_missing(waiter, group))
        TEXT_COPY(run->cache.missing.words.message,
                  (lacks_nodes ? run_describe_forming(run) : group_describe_forming(group)).text);
    TEXT_COPY(why.text, run->cache.missing.words.message);
    return why;
}

static void on_overdue(struct timer *timer)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
    muster_error error;
    error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                "the group did not form in %s: %s", text_duration(waiter->timeout_ms).text,
                describe_wait(waiter).text);
    waiter_refuse(waiter, &error);
}

static muster_status check_request(const struct node *node, const struct group_request *request,
                                   muster_error *error)
{
    const struct run *run = node->run;
    muster_status status = text_check_name("key", request->key, LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK)
        status = text_check_name("requestId", request->request_id, LIMIT_NAME_BYTES, error);
    if (status != MUSTER_OK)
        return status;

    const int32_t world_size =
        run->rank_tables[node->role].size - run->rank_tables[node->role].departing;
    const int64_t job_size =
        group_capacity(MAX(run->settings.workers, run->rank_tables[ROLE_WORKER].size) +
                           MAX(run->settings.servers, run->rank_tables[ROLE_SERVER].size),
                       request->has_device);
    if (group_is_world_key(request->key) && request->size != 0 && request->size != world_size)
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                           "size is %d, but the world of job \"%s\" has %d members", request->size,
                           run->job->name, world_size);
    if (!group_is_world_key(request->key) && (request->size < 1 || request->size > job_size))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "size is %d, but a group of job \"%s\" has 1 to %" PRId64 " members",
                         request->size, run->job->name, job_size);
    return node->state == NODE_REMOVED ? node_check_present(node, error)
                                       : run_check_live(run, error);
}

/* Whether the latest generation is still in use by all of its members, and this device of this node
 * is not one of them. */
static bool is_taken_by_others(const struct group *group, const struct node *node, int32_t device)
{
    const struct generation *latest = group->latest;
    if (latest == NULL || latest->holders < latest->size ||
        latest->failure.error.status != MUSTER_OK)
        return false;
    LIST_EACH (const struct member, member, &node->memberships, in_node) {
        if (member->generation == latest && member->device == device)
            return false;
    }
    return true;
}

static muster_status check_place(const struct group *group, const struct node *node,
                                 const struct group_request *request, muster_error *error)
{
    const int32_t size = request->size;
    const int32_t others =
        group->arrived_count - (waiter_find(node, group, request->placement.device) != NULL);
    if (others > 0 && size != group->size)
        return error_blame(
            error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
            "size is %d, but group \"%s\" is forming with size %d, as %s asked", size, group->key,
            group->size,
            node_label_of(((const struct waiter *)list_first(&group->waiters))->node).text);
    if (others == size ||
        (group->arrived_count == 0 && is_taken_by_others(group, node, request->placement.device)))
        return error_blame(error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, -1,
                           "group \"%s\" is full: others are all %d of its members", group->key,
                           others > 0 ? group->size : group->latest->size);
    return MUSTER_OK;
}

static bool holds_generation_of(const struct node *node, const struct group *group)
{
    LIST_EACH (const struct member, member, &node->memberships, in_node) {
        if (member->generation->group == group)
            return true;
    }
    return false;
}

/* Checks that the node can join the group now. The node's first world is exempt from the limit on
 * memory, however much other groups take. */
static muster_status check_joining(const struct node *node, const struct group *group,
                                   const struct group_request *request, muster_error *error)
{
    const bool is_world = group_is_world_key(request->key);
    muster_status status = MUSTER_OK;
    if (node->state != NODE_SPARE)
        status = group_check_possible(node->run, is_world ? node->role : 0, request->size,
                                      request->has_device, error);
    else if (!is_world)
        status = error_set(error, MUSTER_FAILED_PRECONDITION,
                           "node %s is a spare; it can join groups once it has a rank", node->id);
    if (status == MUSTER_OK && (!is_world || holds_generation_of(node, group)))
        status = retention_check_group_room(node->run, error);
    if (status == MUSTER_OK && group != NULL && !is_world)
        status = check_place(group, node, request, error);
    return status == MUSTER_OK ? member_placement_check(node, group, request, error) : status;
}

static muster_status join_next(struct node *node, struct group_request request, void *caller,
                               struct waiter **out, muster_error *error)
{
    struct run *run = node->run;
    struct group *group = group_find(node, request.key);
    if (group_is_world_key(request.key))
        request.size = run->rank_tables[node->role].size;
    if (!request.has_rank)
        request.placement.rank = -1;

    struct waiter *waiter;
    int64_t timeout_ms;
    muster_status status =
        waiter_choose_timeout(node, request.timeout_ms, request.max_wait_ms, &timeout_ms, error);
    if (status == MUSTER_OK)
        status = check_joining(node, group, &request, error);
    if (status == MUSTER_OK && group == NULL)
        status = group_add(run, request.key, &group, error);
    if (status == MUSTER_OK)
        status = waiter_new(run, node, caller, timeout_ms, on_overdue, &waiter, error);
    if (status != MUSTER_OK)
        return status;

    waiter->placement = request.placement;
    if (!member_placement_claim_rank(group, waiter)) {
        scheduler_withdraw(waiter);
        return error_no_memory(error);
    }
    waiter->step = request.step;
    waiter->is_parked = true;
    TEXT_COPY(waiter->request_id, request.request_id);
    if (node->state != NODE_SPARE) {
        group_enqueue(group, waiter, request.size, request.has_device);
        group_review(group);
    }
    if (run->change.kind != 0)
        membership_review(run);
    else
        deadlock_break(run);
    *out = waiter_if_pending(node, waiter);
    return MUSTER_OK;
}

muster_status scheduler_complete_group(struct node *node, const struct group_request *request,
                                       void *caller, struct waiter **out, muster_error *error)
{
    *out = NULL;
    const muster_status status = check_request(node, request, error);
    if (status != MUSTER_OK)
        return status;
    if (node->state == NODE_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "node %s has finished", node->id);

    const struct member *member =
        generation_find_request(node, request->key, request->request_id, request->placement.device);
    if (member == NULL && node->state == NODE_LEAVING) {
        scaling_dismiss(node);
        return node_check_present(node, error);
    }
    if (member == NULL)
        return join_next(node, *request, caller, out, error);
    if (request->size != 0 && request->size != member->generation->size)
        return error_blame(
            error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
            "size is %d, but this requestId formed group \"%s\" with size %d; use a new one",
            request->size, request->key, member->generation->size);
    if (member->generation->failure.error.status != MUSTER_OK)
        return error_copy(error, &member->generation->failure.error);
    const struct scheduler_effects *effects = &node->run->scheduler->effects;
    effects->group_formed(effects->context, caller, member);
    return MUSTER_OK;
}

void scheduler_report_done(struct node *node, uint64_t communicator_id)
{
    struct member *member;
    if (scheduler_find_member(node, communicator_id, 0, &member, NULL) != MUSTER_OK ||
        member->has_reported)
        return;
    member->has_reported = true;
    member->generation->reports++;
    record_change(node->run, RECORD_MEMBER, member);
    membership_review(node->run);
}
