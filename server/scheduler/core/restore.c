#include "server/scheduler/core/restore.h"

#include <stdlib.h>

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/net/backoff.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/groups/group.h"
#include "server/scheduler/core/groups/instance.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/liveness/stall.h"
#include "server/scheduler/core/membership/forming_timeout.h"
#include "server/scheduler/core/membership/node_lifecycle.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/membership/scaling.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_lifecycle.h"
#include "server/scheduler/core/runs/run_state.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/services/log_lines.h"
#include "server/scheduler/core/services/table.h"

enum {
    /* Extra time after a restart, for each node of every job, since all reconnect together. */
    HANDSHAKE_ALLOWANCE_MS = 3
};

static muster_status misfit(const char *what, muster_error *error)
{
    return error_set(error, MUSTER_DATA_LOSS, "%s does not fit the other records", what);
}

/* Ends the generation that is being restored. One that nobody holds, or that lacks members, is
 * refused, because it would never be freed with its run. */
static muster_status close_generation(struct restoration *at, muster_error *error)
{
    struct generation *generation = at->generation;
    at->generation = NULL;
    if (generation == NULL || (at->awaited_members == 0 && generation->holders > 0))
        return MUSTER_OK;
    generation_free(generation);
    return misfit("a generation", error);
}

static muster_status close_run(struct restoration *at, muster_error *error)
{
    struct run *run = at->run;
    const muster_status status = close_generation(at, error);
    buffer_fini(&at->nodes);
    *at = (struct restoration){at->scheduler};
    if (run == NULL || status != MUSTER_OK)
        return status;
    const struct job_event *last = list_last(&run->event_log.kept);
    if (last != NULL)
        run->event_log.total = last->sequence;
    if (run->state != RUN_FORMING)
        rank_table_sort_nodes(run);
    if (!run_is_live(run))
        run_move_to_ended(run);
    run->is_silent = false;
    return MUSTER_OK;
}

static bool is_sound(const struct run *run)
{
    bool is_good = run->change.kind == 0 || run->change.kind >= RUN_SCALING_OUT;
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++)
        is_good &= run->rank_tables[role].settled <= run->rank_tables[role].size;
    return is_good;
}

static muster_status add_run(struct restoration *at, const struct stored_record *stored,
                             const void **out, muster_error *error)
{
    const muster_status status = close_run(at, error);
    if (status != MUSTER_OK)
        return status;
    const struct job *job =
        INDEX_FIND(&at->scheduler->jobs_by_name, stored->name, struct job, name);
    if (!is_sound(stored->contents) || (job != NULL && run_is_live(list_last(&job->runs))))
        return misfit("a run", error);
    struct run *run = malloc(sizeof *run);
    if (run == NULL)
        return error_no_memory(error);
    *run = *(const struct run *)stored->contents;
    run->is_silent = true;
    if (!run_adopt(at->scheduler, run, stored->name))
        return error_no_memory(error);
    *out = at->run = run;
    return MUSTER_OK;
}

static bool has_place(const struct run *run, const struct node *node)
{
    if (index_find(&run->scheduler->nodes_by_lease, node->lease, 0) != NULL)
        return false;
    if (node->is_retired)
        return node_is_gone(node) || node->state == NODE_FINISHED;
    const struct rank_table *table = &run->rank_tables[node->role];
    const int32_t rank = node->state == NODE_WAITING ? node->requested_rank : node->rank;
    const bool is_ranked = node->state == NODE_ACTIVE || node->state == NODE_FINISHED;
    return index_find(&run->nodes_by_id, node->id, 0) == NULL && rank < table->size &&
           (rank >= 0 ? table->by_rank[rank] == NULL : !is_ranked) &&
           (is_ranked || node_is_gone(node) || node->rank < 0) &&
           (node->state != NODE_WAITING || table->present < table->size);
}

static muster_status add_node(struct restoration *at, const struct stored_record *stored,
                              const void **out, muster_error *error)
{
    struct run *run = at->run;
    struct node contents = *(const struct node *)stored->contents;
    const struct rank_table *table = &run->rank_tables[contents.role];
    for (; !contents.is_retired && contents.closings < table->closing_count; contents.closings++)
        contents.rank -= table->closings[contents.closings] < contents.rank && contents.rank > 0;
    if (!has_place(run, &contents))
        return misfit("a node", error);
    struct node *node = node_from_contents(run, &contents);
    if (node == NULL)
        return error_no_memory(error);
    list_append(&run->retired, &node->in_run, node);
    if (node->is_retired)
        retention_charge(run, NODE_BYTES);
    if (!buffer_append(&at->nodes, &node, sizeof node) ||
        (!node->is_retired && !rank_table_add(node)))
        return error_no_memory(error);
    if (!node->is_retired && node_is_gone(node) && node->rank >= 0)
        run->rank_tables[node->role].by_rank[node->rank] = node;
    else if (!node->is_retired && (node->state == NODE_WAITING || node->rank >= 0))
        rank_table_count_in(node);
    node->liveness.heard_ms = run_is_live(run) ? at->scheduler->now_ms : run->ended_ms;
    *out = at->node = node;
    return MUSTER_OK;
}

static muster_status add_receipt(struct restoration *at, const struct stored_record *stored,
                                 const void **out, muster_error *error)
{
    struct request_receipt *receipt = malloc(sizeof *receipt);
    if (receipt == NULL)
        return error_no_memory(error);
    *receipt = *(const struct request_receipt *)stored->contents;
    receipt->node = at->node;
    list_append(at->node != NULL ? &at->node->receipts : &at->run->admin.receipts,
                &receipt->in_owner, receipt);
    *out = receipt;
    return MUSTER_OK;
}

static muster_status add_entry(struct restoration *at, const struct stored_record *stored,
                               const void **out, muster_error *error)
{
    const bool is_route = stored->kind == RECORD_ROUTE;
    struct entry_table *table = is_route ? &at->run->routes : &at->run->values;
    if (is_route && at->node == NULL)
        return misfit("a route", error);
    const muster_status status = table_put(table, stored->name, (struct value_parts){stored->data},
                                           is_route ? at->node : NULL, error);
    *out = table_get(table, stored->name);
    return status;
}

static muster_status add_group(struct restoration *at, const struct stored_record *stored,
                               const void **out, muster_error *error)
{
    const struct group *contents = stored->contents;
    at->group = contents->world_of != 0 ? &at->run->rank_tables[contents->world_of].world
                                        : group_new(at->run, contents->key);
    if (at->group == NULL)
        return error_no_memory(error);
    at->group->generation_count = contents->generation_count;
    *out = at->group;
    return MUSTER_OK;
}

static muster_status add_generation(struct restoration *at, const struct stored_record *stored,
                                    const void **out, muster_error *error)
{
    const struct generation *contents = stored->contents;
    if (at->group == NULL)
        return misfit("a generation", error);
    struct generation *generation = generation_new(at->group, contents->size);
    if (generation == NULL)
        return error_no_memory(error);
    int32_t *members_per_task = generation->members_per_task;
    *generation = *contents;
    generation->group = at->group;
    generation->members_per_task = members_per_task;
    generation->size = 0;
    if (generation->number == at->group->generation_count)
        at->group->latest = generation;
    at->awaited_members = contents->size;
    *out = at->generation = generation;
    return MUSTER_OK;
}

static int compare_number(const void *number, const void *node)
{
    const uint64_t wanted = *(const uint64_t *)number;
    const uint64_t found = (*(struct node *const *)node)->number;
    return (wanted > found) - (wanted < found);
}

static muster_status add_member(struct restoration *at, const struct stored_record *stored,
                                const void **out, muster_error *error)
{
    const struct member *contents = stored->contents;
    struct generation *generation = at->generation;
    struct node *const *node = bsearch(&contents->node_number, buffer_data(&at->nodes),
                                       buffer_size(&at->nodes) / sizeof(struct node *),
                                       sizeof(struct node *), compare_number);
    if (generation == NULL || at->awaited_members == 0 || node == NULL ||
        contents->task > generation->size || (contents->is_held && (*node)->is_retired))
        return misfit("a member", error);
    at->awaited_members--;
    *out = &generation->members[generation->size];
    generation->members[generation->size] = *contents;
    generation_link_member(generation, *node);
    return MUSTER_OK;
}

static muster_status add_instance(struct restoration *at, const struct stored_record *stored,
                                  const void **out, muster_error *error)
{
    const struct instance *contents = stored->contents;
    if (at->generation == NULL)
        return misfit("an instance", error);
    struct instance *instance = collective_instance_new(at->generation, contents->key);
    if (instance == NULL)
        return error_no_memory(error);
    instance->terms = contents->terms;
    instance->is_resolved = contents->is_resolved;
    instance->failure = contents->failure;
    *out = instance;
    return MUSTER_OK;
}

static muster_status add_event(struct restoration *at, const struct stored_record *stored,
                               const void **out, muster_error *error)
{
    struct job_event event = *(const struct job_event *)stored->contents;
    const struct job_event *last = list_last(&at->run->event_log.kept);
    if (last != NULL && event.sequence != last->sequence + 1)
        return misfit("an event", error);
    event.data = stored->data.data;
    event.data_size = stored->data.size;
    *out = events_keep(at->run, &event);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

static muster_status add_log_line(struct restoration *at, const struct stored_record *stored,
                                  const void **out, muster_error *error)
{
    *out = log_lines_keep(at->run, stored->contents, stored->data);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

muster_status restoration_add(struct restoration *at, const struct stored_record *stored,
                              struct record *out, muster_error *error)
{
    static muster_status (*const adders[RECORD_KIND_END])(
        struct restoration *, const struct stored_record *, const void **,
        muster_error *) = {[RECORD_RUN] = add_run,          [RECORD_NODE] = add_node,
                           [RECORD_RECEIPT] = add_receipt,  [RECORD_ROUTE] = add_entry,
                           [RECORD_GROUP] = add_group,      [RECORD_GENERATION] = add_generation,
                           [RECORD_MEMBER] = add_member,    [RECORD_INSTANCE] = add_instance,
                           [RECORD_EVENT] = add_event,      [RECORD_VALUE] = add_entry,
                           [RECORD_LOG_LINE] = add_log_line};
    const enum record_kind kind = stored->kind;
    muster_status status = MUSTER_OK;
    if (kind != RECORD_RUN && at->run == NULL)
        return misfit("a record without a run", error);
    if (kind != RECORD_MEMBER && kind != RECORD_INSTANCE)
        status = close_generation(at, error);
    *out = (struct record){kind};
    if (status == MUSTER_OK)
        status = adders[kind](at, stored, &out->item, error);
    out->run = at->run;
    return status;
}

static void resume(struct run *run, int64_t allowance_ms)
{
    stall_start_checks(run);
    LIST_EACH (struct node, node, &run->nodes, in_run)
        liveness_restore(node, allowance_ms);
    if (run->state == RUN_FORMING)
        forming_set_deadlines(run, run_join_timeout_ms(run) + allowance_ms);
    if (run->state == RUN_DEGRADED)
        run_await_replacement(run);
    if (run->change.kind != 0)
        scaling_set_deadline(run);
}

muster_status restoration_end(struct restoration *at, muster_status status, muster_error *error)
{
    struct scheduler *scheduler = at->scheduler;
    const muster_status closed = close_run(at, status == MUSTER_OK ? error : NULL);
    if (status != MUSTER_OK || closed != MUSTER_OK)
        return status != MUSTER_OK ? status : closed;
    int64_t allowance_ms = 2 * BACKOFF_LONGEST_MS;
    LIST_EACH (const struct job, job, &scheduler->jobs, in_scheduler) {
        const struct run *run = list_last(&job->runs);
        allowance_ms += run_is_live(run) ? HANDSHAKE_ALLOWANCE_MS * (int64_t)run->nodes.count : 0;
    }
    LIST_EACH (const struct job, job, &scheduler->jobs, in_scheduler) {
        if (run_is_live(list_last(&job->runs)))
            resume(list_last(&job->runs), allowance_ms);
    }
    return MUSTER_OK;
}
