#include "server/scheduler/core/membership/review.h"

#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/deadlock.h"
#include "server/scheduler/core/groups/group_queue.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/membership/completion.h"
#include "server/scheduler/core/membership/epoch.h"
#include "server/scheduler/core/membership/forming.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/membership/scaling.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/services/barrier_wait.h"
#include "server/scheduler/core/status/describe.h"

static void fill_holes(struct run *run, enum role role)
{
    const struct rank_table *table = &run->rank_tables[role];
    while (table->spares.count > 0 && run_has_free_hole(run, role))
        rank_table_assign(list_first(&table->spares), -1);
}

static void shrink(struct run *run)
{
    struct rank_table *workers = &run->rank_tables[run_main_role(run)];
    const bool awaits_newcomers =
        run->change.kind == RUN_SCALING_OUT && workers->is_changing && !run->change.is_open_ended;
    if (run->settings.on_failure != POLICY_SHRINK || workers->present == workers->size ||
        workers->present - workers->departing < run->settings.min_workers || awaits_newcomers)
        return;
    rank_table_close_ranks(run, run_main_role(run), false, workers->size - workers->present);
    /* Newcomers that are needed to reach the minimum count as settled, so that a rollback keeps
     * them. */
    workers->settled = MAX(workers->settled, (int32_t)run->settings.min_workers);
    workers->newcomers = workers->size - workers->settled;
    record_change(run, RECORD_RUN, run);
}

void membership_review(struct run *run)
{
    launchers_note_change(run);
    if (run->state == RUN_FORMING)
        forming_review(run);
    if (run->state == RUN_FORMING || !run_is_live(run))
        return;
    do {
        fill_holes(run, ROLE_WORKER);
        fill_holes(run, ROLE_SERVER);
        shrink(run);
        if (completion_review(run))
            return;
        membership_publish(run);
        groups_review(run);
        barriers_review(run);
    } while (scaling_advance(run));
    deadlock_break(run);
}

void membership_on_scaling_overdue(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, change.deadline);
    char why[sizeof(struct description)] = "";
    text_append(why, sizeof why, "after %s, %.300s", text_duration(run->change.timeout_ms).text,
                run_describe_scaling(run).text);
    if (scaling_can_roll_back(run))
        scaling_roll_back(run, why);
    else
        scaling_conclude(run);
    membership_review(run);
}
