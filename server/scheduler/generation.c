/* A formed generation: its members, their calls, and how it fails. */
#include "server/scheduler/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int compare_members(const void *a_pointer, const void *b_pointer)
{
    const struct node *a = ((const struct member *)a_pointer)->node;
    const struct node *b = ((const struct member *)b_pointer)->node;
    return a->role != b->role ? (int)a->role - (int)b->role : a->rank - b->rank;
}

static void seat_members(struct generation *generation)
{
    const struct group *group = generation->group;
    LIST_EACH (const struct waiter, waiter, &group->waiters, in_queue) {
        if (waiter_find(waiter->node, group) != waiter)
            continue;
        struct member *member = &generation->members[generation->size++];
        member->generation = generation;
        member->node = waiter->node;
        TEXT_COPY(member->request_id, waiter->request_id);
    }
    qsort(generation->members, (size_t)generation->size, sizeof(struct member), compare_members);

    for (int32_t rank = 0; rank < generation->size; rank++) {
        struct member *member = &generation->members[rank];
        struct list *memberships = &member->node->memberships;
        member->rank = rank;
        /* A client that never leaves a group loses only the right to retry its oldest. */
        if (memberships->count == LIMIT_NODE_GROUPS)
            generation_let_go(list_first(memberships));
        list_append(memberships, &member->in_node, member);
        generation->holders++;
    }
}

bool generation_form(struct group *group)
{
    struct run *run = group->run;
    struct generation *generation =
        calloc(1, sizeof *generation + (size_t)group->size * sizeof(struct member));
    if (generation == NULL)
        return false;
    generation->group = group;
    generation->number = ++group->generation_count;
    generation->communicator_id = ++run->communicator_count;
    scheduler_random_hex(run->scheduler, generation->communicator_key, TOKEN_DIGITS);
    group->latest = generation;
    group->live_generations++;
    seat_members(generation);
    scheduler_record((struct record){RECORD_GENERATION, .run = run, .generation = generation});

    const struct scheduler_effects *effects = &run->scheduler->effects;
    LIST_EACH (struct waiter, waiter, &group->waiters, in_queue) {
        effects->group_formed(effects->context, waiter->caller,
                              list_last(&waiter->node->memberships));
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
    free(generation);
}

struct member *generation_find_request(const struct node *node, const char *key,
                                       const char *request_id)
{
    LIST_EACH (struct member, member, &node->memberships, in_node) {
        const struct group *group = member->generation->group;
        if ((group_is_world_key(key) ? group->world_of != 0 : strcmp(group->key, key) == 0) &&
            strcmp(member->request_id, request_id) == 0)
            return member;
    }
    return NULL;
}

muster_status scheduler_find_member(const struct node *node, uint64_t communicator_id,
                                    struct member **out, muster_error *error)
{
    const muster_status status = run_check_live(node->run, error);
    if (status != MUSTER_OK)
        return status;
    LIST_EACH (struct member, member, &node->memberships, in_node) {
        if (member->generation->communicator_id == communicator_id) {
            *out = member;
            return MUSTER_OK;
        }
    }
    return error_set(error, MUSTER_FAILED_PRECONDITION,
                     "node %s is not a member of communicator %" PRIu64, node->id, communicator_id);
}

void scheduler_leave_group(struct node *node, const char *key, const char *request_id)
{
    struct member *member = generation_find_request(node, key, request_id);
    if (member == NULL)
        return;
    member->has_left = true;
    scheduler_record((struct record){RECORD_DEPARTURE, .run = node->run, .node = node,
                                     .generation = member->generation});
    generation_let_go(member);
}

void generation_fail(struct generation *generation, const struct cause *cause)
{
    struct run *run = generation->group->run;
    if (generation->failure.error.status != MUSTER_OK)
        return;
    generation->failure = run->group_failure = *cause;
    run->group_failure_ms = run->scheduler->now_ms;
    scheduler_record((struct record){RECORD_GENERATION, .run = run, .generation = generation});
    events_emit(run, EVENT_GROUP_FAILED, cause, generation->communicator_id);
}
