/* CompleteGroup: gathering the members of a group's next generation. */
#include "server/scheduler/core/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool group_is_world_key(const char *key)
{
    return key[0] == '\0' || strcmp(key, "world") == 0;
}

static void group_free(struct group *group)
{
    record_drop(group->run, RECORD_GROUP, group);
    index_remove(&group->run->grouping.by_key, group->key);
    list_remove(&group->in_run);
    list_remove(&group->in_idle);
    group->run->scheduler->group_bytes -= sizeof *group + OVERHEAD_BYTES;
    free(group);
}

void groups_free(struct run *run)
{
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        LIST_EACH (struct waiter, waiter, &node->waiters, in_node)
            scheduler_withdraw(waiter);
    }
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        LIST_EACH (struct member, member, &node->memberships, in_node)
            generation_release_member(member);
    }
    LIST_EACH (struct group, group, &run->grouping.keyed, in_run)
        group_free(group);
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++)
        record_drop(run, RECORD_GROUP, &run->rank_tables[role].world);
}

struct group *group_new(struct run *run, const char *key)
{
    struct group *group = calloc(1, sizeof *group);
    if (group == NULL || !TEXT_COPY(group->key, key) ||
        !index_add(&run->grouping.by_key, group->key)) {
        free(group);
        return NULL;
    }
    group->run = run;
    run->scheduler->group_bytes += sizeof *group + OVERHEAD_BYTES;
    list_append(&run->grouping.keyed, &group->in_run, group);
    group_note_use(group);
    return group;
}

void group_note_use(struct group *group)
{
    if (group->world_of == 0 && group->live_generations == 0 && group->arrived_count == 0)
        list_append(&group->run->grouping.idle, &group->in_idle, group);
    else
        list_remove(&group->in_idle);
}

/* An idle key is kept only so that its generations go on counting; it can make way. */
static bool make_room(struct run *run)
{
    if (run->grouping.keyed.count < LIMIT_RUN_GROUPS)
        return true;
    if (run->grouping.idle.count == 0)
        return false;
    group_free(list_first(&run->grouping.idle));
    return true;
}

static muster_status add_group(struct run *run, const char *key, struct group **out,
                               muster_error *error)
{
    if (!make_room(run))
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "job \"%s\" already has the limit of %d groups", run->job->name,
                         LIMIT_RUN_GROUPS);
    *out = group_new(run, key);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

/* The most members that so many nodes can be. */
static int64_t capacity_of(int64_t nodes, bool has_devices)
{
    return MIN(nodes * (has_devices ? LIMIT_NODE_DEVICES : 1), 2 * LIMIT_ROLE_NODES);
}

/* Refuses a group that too few are left for. `world_of` is 0 for a keyed one. */
static muster_status check_possible(struct run *run, enum role world_of, int32_t size,
                                    bool has_devices, muster_error *error)
{
    const struct rank_table *workers = &run->rank_tables[ROLE_WORKER];
    const struct rank_table *servers = &run->rank_tables[ROLE_SERVER];
    const int32_t left = workers->size + servers->size - workers->finished - servers->finished;
    if (world_of != 0 ? run->rank_tables[world_of].finished == 0
                      : size <= capacity_of(left, has_devices))
        return MUSTER_OK;
    char outcome[48] = "";
    text_append(outcome, sizeof outcome, "a group of %d cannot form", size);
    return run_explain_shortage(run, world_of, outcome, error);
}

static void review(struct group *group)
{
    const struct rank_table *table = &group->run->rank_tables[group->world_of];
    muster_error error;
    if (group->world_of != 0)
        group->size = table->size;
    if (check_possible(group->run, group->world_of, group->size, group->has_devices, &error) !=
        MUSTER_OK)
        waiter_refuse_all(&group->waiters, &error);
    if (group->arrived_count == group->size)
        member_placement_refuse_gaps(group);
    if (group->run->state != RUN_FORMING && group->arrived_count == group->size &&
        table->departing == 0 && !generation_form(group)) {
        error_no_memory(&error);
        waiter_refuse_all(&group->waiters, &error);
    }
}

void groups_review(struct run *run)
{
    LIST_EACH (struct group, group, &run->grouping.forming, in_forming)
        review(group);
}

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
        capacity_of(MAX(run->settings.workers, run->rank_tables[ROLE_WORKER].size) +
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

/* Whether every member still uses the latest generation, and this device of this node is none of
 * them. */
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

static void on_withdrawn(struct waiter *waiter)
{
    struct group *group = waiter->group;
    index_remove(&group->waiters_by_rank, waiter->rank_key);
    if (waiter_find(waiter->node, group, waiter->placement.device) == NULL &&
        --group->arrived_count == 0) {
        list_remove(&group->in_forming);
        group_note_use(group);
    }
}

/* A member has one place in a generation. Retries share it; a new request takes it over. */
static void enqueue(struct group *group, struct waiter *waiter, int32_t size, bool has_device)
{
    const struct member_placement *placement = &waiter->placement;
    muster_error superseded;
    error_set(&superseded, MUSTER_ABORTED, "node %s asked for group \"%s\" again", waiter->node->id,
              group->key);
    struct waiter *earlier;
    while ((earlier = waiter_find(waiter->node, group, placement->device)) != NULL &&
           (strcmp(earlier->request_id, waiter->request_id) != 0 ||
            (group->world_of == 0 && group->size != size) || earlier->step != waiter->step ||
            earlier->placement.rank != placement->rank ||
            strcmp(earlier->placement.device_type, placement->device_type) != 0))
        waiter_refuse(earlier, &superseded);

    group->has_devices = has_device || (group->arrived_count > 0 && group->has_devices);
    if (group->arrived_count == 0)
        list_append(&group->run->grouping.forming, &group->in_forming, group);
    group->arrived_count += earlier == NULL;
    group_note_use(group);
    group->size = size;
    waiter->group = group;
    waiter->on_withdrawn = on_withdrawn;
    waiter->is_parked = false;
    list_append(&group->waiters, &waiter->in_queue, waiter);
}

void groups_unpark(struct node *node)
{
    struct rank_table *table = &node->run->rank_tables[node->role];
    /* Queuing one may end those before it, but not those after. */
    LIST_EACH (struct waiter, waiter, &node->waiters, in_node) {
        if (waiter->is_parked)
            enqueue(&table->world, waiter, table->size, false);
    }
}

struct group *group_find(const struct node *node, const char *key)
{
    struct run *run = node->run;
    return group_is_world_key(key) ? &run->rank_tables[node->role].world
                                   : INDEX_FIND(&run->grouping.by_key, key, struct group, key);
}

static bool holds_generation_of(const struct node *node, const struct group *group)
{
    LIST_EACH (const struct member, member, &node->memberships, in_node) {
        if (member->generation->group == group)
            return true;
    }
    return false;
}

/* However much other groups take, each node has room for one world. */
static muster_status check_joining(const struct node *node, const struct group *group,
                                   const struct group_request *request, muster_error *error)
{
    const bool is_world = group_is_world_key(request->key);
    muster_status status = MUSTER_OK;
    if (node->state != NODE_SPARE)
        status = check_possible(node->run, is_world ? node->role : 0, request->size,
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
        status = add_group(run, request.key, &group, error);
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
        enqueue(group, waiter, request.size, request.has_device);
        review(group);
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
