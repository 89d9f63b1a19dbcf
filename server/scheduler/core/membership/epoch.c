#include "server/scheduler/core/membership/epoch.h"

#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run_state.h"

/* Counts the holes that the job needs filled, leaving out those that a scale-out has opened. */
static int32_t count_gaps(const struct rank_table *table)
{
    return table->settled - (table->present - table->newcomers);
}

void membership_publish(struct run *run)
{
    bool rises = false;
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        struct rank_table *table = &run->rank_tables[role];
        if (table->has_new_ranks && table->present == table->size) {
            table->has_new_ranks = false;
            rises = true;
        }
    }
    const bool is_degraded =
        !run->have_workers_finished &&
        count_gaps(&run->rank_tables[ROLE_WORKER]) + count_gaps(&run->rank_tables[ROLE_SERVER]) > 0;
    const enum run_state state = is_degraded             ? RUN_DEGRADED
                                 : run->change.kind != 0 ? run->change.kind
                                                         : RUN_READY;
    run->epoch += rises;
    if (rises)
        rank_table_sort_nodes(run);
    if (state != run->state)
        run_move(run, state);
    else if (rises)
        record_notable(run, RECORD_RUN, run);
}
