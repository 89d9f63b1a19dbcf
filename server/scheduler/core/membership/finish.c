#include "server/scheduler/core/membership/finish.h"

#include <inttypes.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/membership/completion.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/membership/node_lifecycle.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_state.h"
#include "server/scheduler/core/waiter.h"

static void on_waited_enough(struct timer *timer)
{
    completion_answer(CONTAINER_OF(timer, struct waiter, timer), false);
}

static void mark_finished(struct node *node)
{
    struct run *run = node->run;
    struct rank_table *table = &run->rank_tables[node->role];
    if (node->state == NODE_ACTIVE) {
        node->state = NODE_FINISHED;
        table->finished++;
        node_deactivate(node);
        generations_remove_node(node, NULL);
    } else {
        /* A node without a rank gives its slot back, and the run may still fill. */
        rank_table_vacate(node);
        node->state = NODE_FINISHED;
        node_deactivate(node);
        rank_table_retire(node);
    }
    if (run->nodes.count == 0 && run->state == RUN_FORMING)
        run_move(run, RUN_FINISHED);
    membership_review(run);
}

/* Whether Finish means only that the node leaves. A node that is departing, or that never got into
 * the world, has no share of the work to finish. */
static bool only_leaves(const struct node *node)
{
    const struct run *run = node->run;
    return node->is_departing || node->state == NODE_LEAVING ||
           (node->state == NODE_ACTIVE && node->rank >= run->rank_tables[node->role].settled &&
            !run->change.has_formed);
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
    if (run->state == RUN_FAILED && node->state != NODE_REMOVED)
        return run_check_live(run, error);

    if (only_leaves(node))
        scheduler_leave(node, NULL);
    else if (node_check_present(node, NULL) == MUSTER_OK)
        mark_finished(node);
    /* If there is no room for another blocked call, the node has still finished, and is answered at
     * once. */
    if (run_is_live(run) && node->state == NODE_FINISHED && !node->is_retired && timeout_ms > 0 &&
        waiter_new(run, node, caller, timeout_ms, on_waited_enough, out, NULL) == MUSTER_OK)
        list_append(&run->finishers, &(*out)->in_queue, *out);
    else
        effects->finished(effects->context, caller, node, run->state == RUN_FINISHED);
    return MUSTER_OK;
}
