#include "server/scheduler/core/membership/scale_request.h"

#include <inttypes.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/membership/scaling.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/status/describe.h"

/* The sizes and removals that a scale request implies. The arrays are indexed by role. */
struct scale_plan {
    int64_t sizes[ROLE_END];
    int32_t named[ROLE_END];
    int32_t named_present; /* How many of the named servers are present. */
    bool is_stated[ROLE_END];
};

/* Finds a node that the request names for removal. *out is NULL if it has lost its rank or is about
 * to. That is no error, because the request may be a retry. */
static muster_status find_named(const struct run *run, const char *node_id, struct node **out,
                                muster_error *error)
{
    const muster_status status = membership_find(run, node_id, out, error);
    if (status != MUSTER_OK || *out == NULL)
        return status;
    if ((*out)->state == NODE_SPARE)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "node %s is a spare, so it has no rank to remove; evict it instead",
                         node_id);
    if ((*out)->state == NODE_LEAVING || (*out)->is_departing)
        *out = NULL;
    return MUSTER_OK;
}

static muster_status count_named(const struct run *run, const struct scale_request *request,
                                 struct scale_plan *plan, muster_error *error)
{
    struct list seen = {0};
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < request->node_count; i++) {
        struct node *node;
        status = find_named(run, request->node_ids[i], &node, error);
        if (status == MUSTER_OK && node != NULL)
            list_append(&seen, &node->in_spares, node);
    }
    for (const struct node *node; (node = list_pop(&seen)) != NULL;) {
        plan->named[node->role]++;
        plan->named_present += node->role == ROLE_SERVER && !node_is_gone(node);
    }
    return status;
}

static muster_status choose_size(const struct run *run, const struct scale_request *request,
                                 enum role role, struct scale_plan *plan, muster_error *error)
{
    const struct rank_table *table = &run->rank_tables[role];
    const int64_t rest = table->size - table->departing - plan->named[role];
    const int64_t least = run_least_size(run, role);
    plan->is_stated[role] = request->sizes[role] != UNSTATED || plan->named[role] > 0;
    plan->sizes[role] = request->sizes[role] != UNSTATED ? request->sizes[role] : rest;
    if (role == ROLE_WORKER && run_main_role(run) == ROLE_SERVER && plan->sizes[role] != 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "job \"%s\" began with servers alone, so it takes no workers",
                         run->job->name);
    if (plan->is_stated[role] &&
        (plan->sizes[role] < least || plan->sizes[role] > LIMIT_ROLE_NODES))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "that makes %" PRId64 " %s, but job \"%s\" must have from %" PRId64
                         "%s to %d",
                         plan->sizes[role], role_plural(role), run->job->name, least,
                         least > 1 ? " (MUSTER_MIN_WORKERS)" : "", LIMIT_ROLE_NODES);
    if (plan->named[role] > 0 && plan->sizes[role] > rest)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s is %" PRId64 ", but only %" PRId64
                         " are left without the nodes to remove",
                         role_plural(role), plan->sizes[role], rest);
    return MUSTER_OK;
}

static muster_status check_state(const struct run *run, muster_error *error)
{
    const muster_status status = run_check_changeable(run, error);
    if (status != MUSTER_OK)
        return status;
    const bool is_finishing =
        run->rank_tables[ROLE_WORKER].finished + run->rank_tables[ROLE_SERVER].finished > 0;
    if (run->state == RUN_FORMING || is_finishing)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "job \"%s\" is %s", run->job->name,
                         is_finishing ? "finishing" : "still forming");
    return MUSTER_OK;
}

static muster_status make_plan(const struct run *run, const struct scale_request *request,
                               struct scale_plan *plan, muster_error *error)
{
    if (request->sizes[ROLE_WORKER] == UNSTATED && request->sizes[ROLE_SERVER] == UNSTATED &&
        request->node_count == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "give workers, servers or the ids of nodes to remove");
    if (request->timeout_ms < 0 || request->timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "timeoutMs is %" PRId64 "; it must be from 1 to a year",
                         request->timeout_ms);
    muster_status status = check_state(run, error);
    if (status == MUSTER_OK)
        status = count_named(run, request, plan, error);
    for (enum role role = ROLE_WORKER; status == MUSTER_OK && role < ROLE_END; role++)
        status = choose_size(run, request, role, plan, error);
    return status;
}

static int64_t growth_of(const struct run *run, const struct scale_plan *plan, enum role role)
{
    return plan->sizes[role] - (run->rank_tables[role].size - run->rank_tables[role].departing);
}

static muster_status check_direction(const struct run *run, const struct scale_plan *plan,
                                     muster_error *error)
{
    const int64_t workers = growth_of(run, plan, ROLE_WORKER);
    const int64_t servers = growth_of(run, plan, ROLE_SERVER);
    if (workers * servers < 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "one role would grow and the other shrink; do that in two changes");
    if (workers + servers > 0 && run->state == RUN_DEGRADED)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "job \"%s\" is degraded, so it can only be scaled in: %s", run->job->name,
                         run->causes.loss.error.message);
    if (workers + servers > 0 && run->scheduler->live_slots + workers + servers > LIMIT_LIVE_NODES)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the scheduler is at its limit of %d nodes in live jobs",
                         LIMIT_LIVE_NODES);
    return MUSTER_OK;
}

/* Refuses to remove a server while another is missing. Workers keep their parameters on servers,
 * and a server that goes can hand its share over only in a complete world. */
static muster_status check_hand_over(const struct run *run, const struct scale_plan *plan,
                                     muster_error *error)
{
    const struct rank_table *servers = &run->rank_tables[ROLE_SERVER];
    if (run_main_role(run) != ROLE_WORKER || servers->present == servers->size ||
        plan->sizes[ROLE_SERVER] == 0 ||
        (plan->named_present == 0 && plan->sizes[ROLE_SERVER] >= servers->present))
        return MUSTER_OK;
    return error_set(error, MUSTER_FAILED_PRECONDITION,
                     "a server of job \"%s\" is away, so no other could hand over what it holds; "
                     "start that one again, or remove only it",
                     run->job->name);
}

static void mark_departing(struct node *node)
{
    node->is_departing = true;
    if (node_is_gone(node))
        return;
    node->run->rank_tables[node->role].departing++;
    record_change(node->run, RECORD_NODE, node);
}

/* Brings the role down to the size by removing holes, and then by marking the highest ranks as
 * departing. The nodes that the request names are marked already. */
static void cut_down(struct run *run, enum role role, int64_t size)
{
    struct rank_table *table = &run->rank_tables[role];
    const int64_t holes = MIN(table->size - table->departing - size, table->size - table->present);
    if (holes > 0)
        rank_table_close_ranks(run, role, false, (int32_t)holes);
    for (int32_t rank = table->size - 1; table->size - table->departing > size; rank--) {
        if (!table->by_rank[rank]->is_departing)
            mark_departing(table->by_rank[rank]);
    }
}

static void carry_out(struct run *run, const struct scale_request *request,
                      const struct scale_plan *plan)
{
    const int64_t growth = growth_of(run, plan, ROLE_WORKER) + growth_of(run, plan, ROLE_SERVER);
    run->change.old_workers = growth != 0 ? *run_wanted_size(run, run_main_role(run)) : 0;
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        run->rank_tables[role].is_changing = growth_of(run, plan, role) != 0;
        if (plan->is_stated[role])
            *run_wanted_size(run, role) = plan->sizes[role];
    }
    bool has_departing_hole[ROLE_END] = {false};
    for (size_t i = 0; i < request->node_count; i++) {
        struct node *node;
        if (find_named(run, request->node_ids[i], &node, NULL) == MUSTER_OK && node != NULL) {
            mark_departing(node);
            has_departing_hole[node->role] |= node_is_gone(node);
        }
    }
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        if (has_departing_hole[role])
            rank_table_close_ranks(run, role, false, 0);
        if (growth > 0)
            run->rank_tables[role].size = (int32_t)plan->sizes[role];
        else
            cut_down(run, role, plan->sizes[role]);
    }
    run_count_slots(run);
    record_change(run, RECORD_RUN, run);
    if (growth != 0)
        scaling_begin(run, growth > 0 ? RUN_SCALING_OUT : RUN_SCALING_IN, request->timeout_ms);
}

static bool is_under_way(struct run *run, const struct scale_plan *plan)
{
    bool is_same = run->change.kind != RUN_ROLLING_BACK;
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++)
        is_same &= plan->named[role] == 0 &&
                   (!plan->is_stated[role] || plan->sizes[role] == *run_wanted_size(run, role));
    return is_same;
}

muster_status scheduler_scale(struct run *run, const struct scale_request *request,
                              uint64_t *sequence, muster_error *error)
{
    struct scale_plan plan = {0};
    muster_status status = make_plan(run, request, &plan, error);
    *sequence = run->change.sequence;
    if (status != MUSTER_OK || (run->change.kind != 0 && is_under_way(run, &plan)))
        return status;
    if (run->change.kind != 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "job \"%s\" is %s already, and takes one change at a time: %s",
                         run->job->name, run_state_name(run->change.kind),
                         run_describe_scaling(run).text);
    status = check_direction(run, &plan, error);
    if (status == MUSTER_OK)
        status = check_hand_over(run, &plan, error);
    if (status != MUSTER_OK)
        return status;
    if (!rank_table_reserve(&run->rank_tables[ROLE_WORKER], plan.sizes[ROLE_WORKER]) ||
        !rank_table_reserve(&run->rank_tables[ROLE_SERVER], plan.sizes[ROLE_SERVER]))
        return error_no_memory(error);
    carry_out(run, request, &plan);
    *sequence = run->change.sequence;
    membership_review(run);
    return MUSTER_OK;
}

muster_status scheduler_cancel_scaling(struct run *run, muster_error *error)
{
    const muster_status status = run_check_changeable(run, error);
    if (status != MUSTER_OK || run->change.kind == RUN_ROLLING_BACK)
        return status;
    if (!scaling_can_roll_back(run))
        return error_set(error, MUSTER_FAILED_PRECONDITION, "job \"%s\" %s", run->job->name,
                         run->change.kind == 0
                             ? "is not scaling"
                             : "has taken the ranks of the nodes that go; scale it out afterwards");
    scaling_roll_back(run, "an operator cancelled it");
    membership_review(run);
    return MUSTER_OK;
}
