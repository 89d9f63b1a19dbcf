#include "server/scheduler/core/groups/generation.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/group.h"
#include "server/scheduler/core/groups/instance.h"
#include "server/scheduler/core/groups/member_placement.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/waiter.h"

void generation_link_member(struct generation *generation, struct node *node)
{
    struct member *member = &generation->members[generation->size];
    member->generation = generation;
    member->node = node;
    member->node_number = node->number;
    member->rank = generation->size++;
    node->member_count++;
    generation->members_per_task[member->task]++;
    generation->task_count = MAX(generation->task_count, member->task + 1);
    generation->reports += member->has_reported;
    if (member->rank == 0 || member->step > generation->step) {
        generation->step = member->step;
        generation->source_rank = member->rank;
    }
    generation->is_copy_needed |= member->step != generation->members[0].step;
    if (member->has_left_cleanly && generation->first_left_cleanly == NULL)
        generation->first_left_cleanly = member;
    if (member->has_left && generation->first_left == NULL)
        generation->first_left = member;
    if (member->is_held) {
        list_append(&node->memberships, &member->in_node, member);
        generation->holders++;
    }
}

static void add_member(struct generation *generation, const struct waiter *waiter)
{
    struct member *member = &generation->members[generation->size];
    struct list *memberships = &waiter->node->memberships;
    const struct member *sibling = list_last(memberships);
    *member = (struct member){
        .device = waiter->placement.device,
        .task = sibling != NULL && sibling->generation == generation ? sibling->task
                                                                     : generation->task_count,
        .step = waiter->step,
        .is_held = true,
    };
    TEXT_COPY(member->request_id, waiter->request_id);
    /* At the limit, the oldest membership is released. A client that never leaves its groups then
     * loses only the right to retry that request. */
    if (memberships->count >= LIMIT_NODE_GROUPS)
        generation_release_member(list_first(memberships));
    /* A node that joins another group has recovered from any earlier abort. */
    waiter->node->diagnosis.aborted_communicator_id = 0;
    generation_link_member(generation, waiter->node);
}

static bool add_members(struct generation *generation)
{
    const struct group *group = generation->group;
    const struct waiter **waiters = calloc((size_t)group->size, sizeof *waiters);
    if (waiters == NULL)
        return false;
    size_t count = 0;
    LIST_EACH (const struct waiter, waiter, &group->waiters, in_queue) {
        if (waiter_find(waiter->node, group, waiter->placement.device) == waiter)
            waiters[count++] = waiter;
        TEXT_COPY(generation->device_type, waiter->placement.device_type);
    }
    member_placement_order(waiters, count);
    for (size_t rank = 0; rank < count; rank++)
        add_member(generation, waiters[rank]);
    free(waiters);
    return true;
}

static size_t bytes_for(ptrdiff_t size)
{
    return sizeof(struct generation) + (size_t)size * (sizeof(struct member) + sizeof(int32_t));
}

struct generation *generation_new(struct group *group, int32_t size)
{
    struct generation *generation = calloc(1, bytes_for(size));
    if (generation == NULL)
        return NULL;
    generation->group = group;
    generation->members_per_task = (int32_t *)(generation->members + size);
    group->live_generations++;
    group->run->scheduler->group_bytes += bytes_for(size);
    group_note_use(group);
    return generation;
}

void generation_free(struct generation *generation)
{
    if (generation->group->latest == generation)
        generation->group->latest = NULL;
    generation->group->live_generations--;
    /* A generation that is half built has fewer members than it has room for. */
    generation->group->run->scheduler->group_bytes -=
        bytes_for((struct member *)generation->members_per_task - generation->members);
    group_note_use(generation->group);
    instances_free(generation);
    for (int32_t rank = 0; rank < generation->size; rank++) {
        list_remove(&generation->members[rank].in_node);
        generation->members[rank].node->member_count--;
    }
    free(generation);
}

bool generation_form(struct group *group)
{
    struct run *run = group->run;
    struct generation *generation = generation_new(group, group->size);
    if (generation == NULL)
        return false;
    if (!add_members(generation)) {
        generation_free(generation);
        return false;
    }
    generation->number = ++group->generation_count;
    generation->communicator_id = ++run->grouping.communicator_count;
    generation->epoch = run->epoch;
    scheduler_random_hex(run->scheduler, generation->communicator_key, TOKEN_DIGITS);
    group->latest = generation;
    if (group->world_of != 0 && run->rank_tables[group->world_of].is_changing) {
        /* If no member has committed a step, there is no state to hand over, and so no report to
         * wait for. */
        generation->wants_report = generation->step > 0;
        run->change.is_applied = run->change.has_formed = true;
    }
    record_change(run, RECORD_RUN, run);
    record_change(run, RECORD_GROUP, group);
    record_change(run, RECORD_GENERATION, generation);
    for (int32_t rank = 0; rank < generation->size; rank++)
        record_change(run, RECORD_MEMBER, &generation->members[rank]);

    const struct scheduler_effects *effects = &run->scheduler->effects;
    LIST_EACH (struct waiter, waiter, &group->waiters, in_queue) {
        effects->group_formed(effects->context, waiter->caller,
                              generation_find_request(waiter->node, group->key, waiter->request_id,
                                                      waiter->placement.device));
        scheduler_withdraw(waiter);
    }
    return true;
}

void generation_release_member(struct member *member)
{
    struct generation *generation = member->generation;
    const struct run *run = member->node->run;
    list_remove(&member->in_node);
    member->is_held = false;
    if (--generation->holders == 0) {
        record_drop(run, RECORD_GENERATION, generation);
        generation_free(generation);
    } else if (run_is_live(run)) {
        record_change(run, RECORD_MEMBER, member);
    }
}

struct member *generation_find_request(const struct node *node, const char *key,
                                       const char *request_id, int32_t device)
{
    LIST_EACH (struct member, member, &node->memberships, in_node) {
        const struct group *group = member->generation->group;
        if ((group_is_world_key(key) ? group->world_of != 0 : strcmp(group->key, key) == 0) &&
            strcmp(member->request_id, request_id) == 0 && member->device == device)
            return member;
    }
    return NULL;
}

muster_status scheduler_find_member(const struct node *node, uint64_t communicator_id,
                                    int32_t device, struct member **out, muster_error *error)
{
    const muster_status status = run_check_live(node->run, error);
    if (status != MUSTER_OK)
        return status;
    *out = NULL;
    LIST_EACH (struct member, member, &node->memberships, in_node) {
        if (member->generation->communicator_id == communicator_id &&
            (*out == NULL || member->device == device))
            *out = member;
    }
    if (*out == NULL)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "node %s is not a member of communicator %" PRIu64, node->id,
                         communicator_id);
    return MUSTER_OK;
}

struct cause generation_describe_departure(const struct member *gone)
{
    struct cause cause = cause_of_node(gone->node);
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, gone->rank,
                "rank %d (node %s) has %s", gone->rank, gone->node->id,
                gone->node->state == NODE_FINISHED  ? "finished"
                : gone->node->state == NODE_REMOVED ? "left the job"
                                                    : "finished with the communicator");
    return cause;
}

muster_status scheduler_find_receiver(struct node *node, uint64_t communicator_id,
                                      int32_t from_rank, int32_t to_rank, const struct member **out,
                                      muster_error *error)
{
    struct member *own;
    const muster_status status = scheduler_find_member(node, communicator_id, 0, &own, error);
    if (status != MUSTER_OK)
        return status;
    const struct generation *generation = own->generation;
    if (from_rank < 0 || from_rank >= generation->size ||
        generation->members[from_rank].node != node)
        return error_set(error, MUSTER_PERMISSION_DENIED, "rank %d is not node %s", from_rank,
                         node->id);
    if (to_rank < 0 || to_rank >= generation->size || to_rank == from_rank)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "toRank is %d; it must be another of the %d members", to_rank,
                         generation->size);
    if (generation->failure.error.status != MUSTER_OK)
        return error_set(error, MUSTER_ABORTED, "%s", generation->failure.error.message);
    const struct member *receiver = &generation->members[to_rank];
    if (receiver->has_left) {
        const struct cause departure = generation_describe_departure(receiver);
        return error_copy(error, &departure.error);
    }
    if (!receiver->node->features.can_take_signals)
        return error_set(error, MUSTER_UNIMPLEMENTED,
                         "rank %d (node %s) can neither dial back nor use the relay", to_rank,
                         receiver->node->id);
    *out = receiver;
    return MUSTER_OK;
}

void generation_depart(struct member *member)
{
    const struct cause departure = generation_describe_departure(member);
    member->has_left = true;
    if (member->generation->first_left == NULL || member < member->generation->first_left)
        member->generation->first_left = member;
    instances_refuse(member->generation, &departure.error);
    generation_release_member(member);
}

void generations_remove_node(struct node *node, const struct cause *loss)
{
    struct member *member;
    while ((member = list_first(&node->memberships)) != NULL) {
        if (loss != NULL) {
            struct cause cause = *loss;
            cause.error.rank = member->rank;
            if (member->rank != loss->error.rank)
                error_append(&cause.error, "; it is rank %d of this group", member->rank);
            generation_fail(member->generation, &cause);
        }
        generation_depart(member);
    }
}

void generation_fail(struct generation *generation, const struct cause *cause)
{
    struct run *run = generation->group->run;
    if (generation->failure.error.status != MUSTER_OK)
        return;
    generation->failure = run->causes.group_failure = *cause;
    run->causes.group_failure_ms = run->scheduler->now_ms;
    for (int32_t rank = 0; rank < generation->size; rank++) {
        generation_note_mismatch(&generation->members[rank]);
        if (cause->error.reason == MUSTER_REASON_PEER_ABORTED)
            generation->members[rank].node->diagnosis.aborted_communicator_id =
                generation->communicator_id;
    }
    instances_refuse(generation, &cause->error);
    record_change(run, RECORD_RUN, run);
    record_notable(run, RECORD_GENERATION, generation);
    events_emit(run, EVENT_GROUP_FAILED, cause, generation->communicator_id);
}

void generation_note_mismatch(const struct member *member)
{
    const struct cause *failure = &member->generation->failure;
    struct cause *unseen_mismatch = &member->node->diagnosis.unseen_mismatch;
    if (member->has_left_cleanly && failure->error.reason == MUSTER_REASON_MISMATCH &&
        unseen_mismatch->error.status == MUSTER_OK) {
        *unseen_mismatch = *failure;
        error_prepend(&unseen_mismatch->error, "in group \"%s\"", member->generation->group->key);
        record_change(member->node->run, RECORD_NODE, member->node);
    }
}
