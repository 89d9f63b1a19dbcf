/* A formed generation: its members, their calls, and how it fails. */
#include "server/scheduler/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void seat(struct generation *generation, const struct waiter *waiter)
{
    const int32_t rank = generation->size++;
    struct member *member = &generation->members[rank];
    struct list *memberships = &waiter->node->memberships;
    *member =
        (struct member){generation, waiter->node, .device = waiter->seating.device, .rank = rank};
    TEXT_COPY(member->request_id, waiter->request_id);

    const struct member *sibling = list_last(memberships);
    member->task = sibling != NULL && sibling->generation == generation ? sibling->task
                                                                        : generation->task_count++;
    generation->members_per_task[member->task]++;
    /* A client that never leaves a group loses only the right to retry its oldest. */
    if (memberships->count == LIMIT_NODE_GROUPS)
        generation_let_go(list_first(memberships));
    list_append(memberships, &member->in_node, member);
    generation->holders++;
}

static bool seat_members(struct generation *generation)
{
    const struct group *group = generation->group;
    const struct waiter **waiters = calloc((size_t)group->size, sizeof *waiters);
    if (waiters == NULL)
        return false;
    size_t count = 0;
    LIST_EACH (const struct waiter, waiter, &group->waiters, in_queue) {
        if (waiter_find(waiter->node, group, waiter->seating.device) == waiter)
            waiters[count++] = waiter;
        TEXT_COPY(generation->device_type, waiter->seating.device_type);
    }
    seating_order(waiters, count);
    for (size_t rank = 0; rank < count; rank++)
        seat(generation, waiters[rank]);
    free(waiters);
    return true;
}

bool generation_form(struct group *group)
{
    struct run *run = group->run;
    const size_t size = (size_t)group->size;
    struct generation *generation =
        calloc(1, sizeof *generation + size * (sizeof(struct member) + sizeof(int32_t)));
    if (generation == NULL)
        return false;
    generation->group = group;
    generation->members_per_task = (int32_t *)(generation->members + size);
    if (!seat_members(generation)) {
        free(generation);
        return false;
    }
    generation->number = ++group->generation_count;
    generation->communicator_id = ++run->communicator_count;
    scheduler_random_hex(run->scheduler, generation->communicator_key, TOKEN_DIGITS);
    group->latest = generation;
    group->live_generations++;
    scheduler_record((struct record){RECORD_GENERATION, .run = run, .generation = generation});

    const struct scheduler_effects *effects = &run->scheduler->effects;
    LIST_EACH (struct waiter, waiter, &group->waiters, in_queue) {
        effects->group_formed(effects->context, waiter->caller,
                              generation_find_request(waiter->node, group->key, waiter->request_id,
                                                      waiter->seating.device));
        scheduler_withdraw(waiter);
    }
    return true;
}

void generation_let_go(struct member *member)
{
    struct generation *generation = member->generation;
    list_remove(&member->in_node);
    if (--generation->holders > 0)
        return;
    if (generation->group->latest == generation)
        generation->group->latest = NULL;
    generation->group->live_generations--;
    instances_free(generation);
    free(generation);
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
                gone->node->state == NODE_FINISHED ? "finished" : "finished with the communicator");
    return cause;
}

void generation_depart(struct member *member)
{
    const struct cause departure = generation_describe_departure(member);
    member->has_left = true;
    instances_refuse(member->generation, &departure.error);
    generation_let_go(member);
}

void scheduler_leave_group(struct node *node, const char *key, const char *request_id,
                           int32_t device, const struct call_report *last_call)
{
    struct member *member = generation_find_request(node, key, request_id, device);
    if (member == NULL)
        return;
    if (last_call != NULL)
        calls_conclude(member, last_call);
    scheduler_record((struct record){RECORD_DEPARTURE, .run = node->run, .node = node,
                                     .generation = member->generation});
    generation_depart(member);
}

void generation_fail(struct generation *generation, const struct cause *cause)
{
    struct run *run = generation->group->run;
    if (generation->failure.error.status != MUSTER_OK)
        return;
    generation->failure = run->group_failure = *cause;
    run->group_failure_ms = run->scheduler->now_ms;
    for (int32_t rank = 0; rank < generation->size; rank++)
        calls_note_unheard(&generation->members[rank]);
    instances_refuse(generation, &cause->error);
    scheduler_record((struct record){RECORD_GENERATION, .run = run, .generation = generation});
    events_emit(run, EVENT_GROUP_FAILED, cause, generation->communicator_id);
}
