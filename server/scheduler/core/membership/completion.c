#include "server/scheduler/core/membership/completion.h"

#include "common/base/list.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_state.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/waiter.h"

void completion_answer(struct waiter *waiter, bool have_all_finished)
{
    const struct scheduler_effects *effects = &waiter->node->run->scheduler->effects;
    effects->finished(effects->context, waiter->caller, waiter->node, have_all_finished);
    scheduler_withdraw(waiter);
}

/* Under `wait`, a lost rank's work is not done until a replacement has done it. */
static bool have_workers_finished(const struct run *run)
{
    const struct rank_table *workers = &run->rank_tables[run_main_role(run)];
    if (workers->finished == 0 || workers->finished < workers->present)
        return false;
    for (int32_t rank = 0; run->settings.on_failure == POLICY_WAIT && rank < workers->settled;
         rank++) {
        if (workers->by_rank[rank] != NULL && workers->by_rank[rank]->state == NODE_LOST)
            return false;
    }
    return true;
}

static void dismiss_the_unranked(struct run *run)
{
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (node->state == NODE_SPARE || node->state == NODE_LEAVING)
            rank_table_dismiss(node, "the workers have finished without it");
    }
}

bool completion_review(struct run *run)
{
    const struct rank_table *servers = &run->rank_tables[ROLE_SERVER];
    if (!run->have_workers_finished && have_workers_finished(run)) {
        run->have_workers_finished = true;
        record_change(run, RECORD_RUN, run);
        dismiss_the_unranked(run);
        if (servers->finished < servers->present)
            events_announce(run, EVENT_WORKERS_FINISHED, "the workers have finished");
    }
    if (!run->have_workers_finished || servers->finished < servers->present)
        return false;
    dismiss_the_unranked(run);
    while (run->finishers.count > 0)
        completion_answer(list_first(&run->finishers), true);
    run_move(run, RUN_FINISHED);
    return true;
}
