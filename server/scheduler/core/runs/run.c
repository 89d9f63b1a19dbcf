#include "server/scheduler/core/runs/run.h"

#include <string.h>

#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/config/settings.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

const char *run_state_name(enum run_state state)
{
    static const char *const names[RUN_STATE_END] = {
        "",         "forming",     "ready",      "finished",    "failed",
        "degraded", "scaling out", "scaling in", "rolling back"};
    return names[state];
}

void run_count_slots(struct run *run)
{
    const int64_t unranked = (int64_t)run->nodes.count - run->rank_tables[ROLE_WORKER].present -
                             run->rank_tables[ROLE_SERVER].present;
    const int64_t slots =
        run->in_ended.list == NULL ? run->settings.workers + run->settings.servers + unranked : 0;
    run->scheduler->live_slots += slots - run->slots;
    run->slots = slots;
}

bool run_is_named(const struct run *run, const char *id)
{
    return strcmp(run->id, id) == 0 || strcmp(run->unique_id, id) == 0;
}

enum role run_main_role(const struct run *run)
{
    return run->first_workers > 0 ? ROLE_WORKER : ROLE_SERVER;
}

int64_t *run_wanted_size(struct run *run, enum role role)
{
    return role == ROLE_SERVER ? &run->settings.servers : &run->settings.workers;
}

int32_t run_least_size(const struct run *run, enum role role)
{
    if (role != run_main_role(run))
        return 0;
    return run->settings.on_failure == POLICY_SHRINK ? (int32_t)run->settings.min_workers : 1;
}

int64_t run_join_timeout_ms(const struct run *run)
{
    int64_t shortest_ms = INT64_MAX;
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->state != NODE_SPARE && node->state != NODE_LEAVING)
            shortest_ms = MIN(shortest_ms, node->join_timeout_ms);
    }
    return shortest_ms != INT64_MAX ? shortest_ms : setting_default(SETTING_JOIN_TIMEOUT);
}

muster_status run_check_live(const struct run *run, muster_error *error)
{
    if (run->state == RUN_FAILED)
        return error_copy(error, &run->causes.first.error);
    if (run->state == RUN_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "job \"%s\" has finished",
                         run->job->name);
    return MUSTER_OK;
}

muster_status run_check_changeable(const struct run *run, muster_error *error)
{
    if (run->state == RUN_FAILED)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "job \"%s\" has failed: %s",
                         run->job->name, run->causes.first.error.message);
    return run_check_live(run, error);
}

bool run_is_deserted(const struct run *run, bool counts_closed_streams)
{
    for (enum role role = ROLE_WORKER; !counts_closed_streams && role < ROLE_END; role++) {
        if (run->rank_tables[role].present > run->rank_tables[role].finished)
            return false;
    }
    /* Search from the end, where the replacements are. */
    for (const struct list_entry *entry = run->nodes.last; entry != NULL; entry = entry->previous) {
        const struct node *node = entry->item;
        if (!node_is_gone(node) && node->state != NODE_FINISHED &&
            !(counts_closed_streams && node->liveness.is_in_grace))
            return false;
    }
    return true;
}

const char *role_plural(enum role role)
{
    return role == ROLE_SERVER ? "servers" : "workers";
}
