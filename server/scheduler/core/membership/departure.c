#include "server/scheduler/core/membership/departure.h"

#include <string.h>

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/membership/epoch.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/membership/node_lifecycle.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/membership/scaling.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_state.h"
#include "server/scheduler/core/services/barrier_wait.h"
#include "server/scheduler/core/services/events.h"

/* Whether the job depends on the node. A scale-out's newcomer that is in no group yet can simply be
 * started again. */
static bool is_needed(const struct node *node)
{
    return node->state == NODE_WAITING ||
           (node->state == NODE_ACTIVE &&
            (node->rank < node->run->rank_tables[node->role].settled || node->member_count > 0));
}

/* Announces that a node which had a rank has gone, and ends what cannot go on without it. */
static void note_hole(struct node *node, enum event_type type, const struct cause *cause,
                      const struct cause *origin)
{
    struct run *run = node->run;
    if (run->state != RUN_DEGRADED)
        run->causes.loss = *origin;
    if (run->settings.on_failure == POLICY_SHRINK && node->role == run_main_role(run) &&
        run->change.kind == RUN_SCALING_OUT)
        run->change.is_open_ended = true;
    record_change(run, RECORD_RUN, run);
    membership_publish(run);
    events_emit(run, type, cause, 0);
    barriers_refuse(node, &cause->error);
    /* If too few other nodes remain, the departing ones may hold all that is left of the job's
     * state, so the scale-in is undone. */
    const struct rank_table *table = &run->rank_tables[node->role];
    if (table->departing > 0 &&
        table->present - table->departing < MAX(run_least_size(run, node->role), 1))
        scaling_roll_back(run, cause->error.message);
}

/* Marks the node as lost. `origin` is NULL unless an earlier failure caused this loss. */
static void cut_off(struct node *node, const char *why, const struct cause *origin)
{
    struct run *run = node->run;
    struct cause cause = cause_of_node(node);
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, node->rank,
                "%s was lost: %s", node_label_of(node).text, why);
    if (origin == NULL)
        origin = &cause;
    const bool was_member = node->state == NODE_ACTIVE || node->state == NODE_WAITING;
    if (node->is_departing) {
        scaling_apply(run, node->role);
        if (node_is_gone(node))
            return;
    }
    const enum node_state before = node->state;
    node->departure.is_evicted |= before == NODE_LEAVING;
    const bool fails_job = run->settings.on_failure == POLICY_ABORT && is_needed(node);
    rank_table_vacate(node);
    node->state = NODE_LOST;
    error_blame(&node->departure.fate, MUSTER_ABORTED, MUSTER_REASON_EVICTED, node->rank,
                "this node was evicted: %s", cause.error.message);
    if (fails_job) {
        record_notable(run, RECORD_NODE, node);
        events_emit(run, EVENT_NODE_LOST, &cause, 0);
        run_fail(run, origin);
        return;
    }
    node_deactivate(node);
    if (before == NODE_ACTIVE)
        note_hole(node, EVENT_NODE_LOST, &cause, origin);
    else
        rank_table_retire(node);
    if (was_member && before != NODE_ACTIVE)
        events_emit(run, EVENT_NODE_LOST, &cause, 0);
    generations_remove_node(node, &cause);
}

void membership_cut_off(struct node *node, const char *why)
{
    cut_off(node, why, NULL);
}

void membership_lose(struct node *node, const char *why)
{
    membership_lose_as_victim(node, why, NULL);
}

void membership_lose_as_victim(struct node *node, const char *why, const struct cause *origin)
{
    cut_off(node, why, origin);
    membership_review(node->run);
}

static const struct node *find_former(const struct run *run, const char *node_id)
{
    LIST_EACH (const struct node, node, &run->retired, in_run) {
        if (strcmp(node->id, node_id) == 0)
            return node;
    }
    return NULL;
}

muster_status membership_find(const struct run *run, const char *node_id, struct node **out,
                              muster_error *error)
{
    *out = INDEX_FIND(&run->nodes_by_id, node_id, struct node, id);
    if (node_id[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the node's id is missing");
    if (*out == NULL && find_former(run, node_id) == NULL)
        return error_set(error, MUSTER_NOT_FOUND, "job \"%s\" has no node \"%.128s\"",
                         run->job->name, node_id);

    return MUSTER_OK;
}

muster_status scheduler_evict(struct run *run, const char *node_id, const char *reason,
                              muster_error *error)
{
    struct node *node;
    muster_status status = membership_find(run, node_id, &node, error);
    if (status != MUSTER_OK || node == NULL || node_is_gone(node))
        return status;
    status = run_check_changeable(run, error);
    if (status == MUSTER_OK)
        status = node_check_present(node, error);
    if (status != MUSTER_OK)
        return status;
    char why[256] = "an operator evicted it";
    if (reason[0] != '\0') {
        text_append(why, sizeof why, ": ");
        text_escape(why + strlen(why), sizeof why - strlen(why), reason);
    }
    node->departure.is_evicted = true;
    membership_lose(node, why);
    return MUSTER_OK;
}

muster_status scheduler_leave(struct node *node, muster_error *error)
{
    struct run *run = node->run;
    if (node->state == NODE_REMOVED || node->state == NODE_FINISHED)
        return MUSTER_OK;
    if (!run_is_live(run))
        return run_check_live(run, error);
    if (node->is_departing)
        scaling_apply(run, node->role);

    struct cause cause = cause_of_node(node);
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, node->rank,
                "%s left the job", node_label_of(node).text);
    const bool is_ranked = node->state == NODE_ACTIVE;
    const bool fails_job = run->settings.on_failure == POLICY_ABORT && is_ranked && is_needed(node);
    if (node->state != NODE_REMOVED && !is_ranked)
        rank_table_dismiss(node, "it asked to leave");
    if (is_ranked)
        rank_table_remove(node, "it asked to leave");
    if (fails_job) {
        error_append(&cause.error, ", which under MUSTER_ON_FAILURE=abort cannot go on without it");
        events_emit(run, EVENT_NODE_LEFT, &cause, 0);
        run_fail(run, &cause);
    } else if (is_ranked) {
        note_hole(node, EVENT_NODE_LEFT, &cause, &cause);
    }
    membership_review(run);
    return MUSTER_OK;
}
