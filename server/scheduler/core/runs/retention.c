#include "server/scheduler/core/runs/retention.h"

#include "common/base/limits.h"
#include "common/base/list.h"
#include "server/scheduler/core/model/scheduler_data.h"

static size_t *pool_of(const struct run *run)
{
    return run->in_ended.list == NULL ? &run->scheduler->live_bytes : &run->scheduler->ended_bytes;
}

void retention_charge(struct run *run, size_t bytes)
{
    run->kept_bytes += bytes;
    *pool_of(run) += bytes;
}

void retention_refund(struct run *run, size_t bytes)
{
    run->kept_bytes -= bytes;
    *pool_of(run) -= bytes;
}

void retention_note_end(struct run *run)
{
    const size_t kept_bytes = run->kept_bytes;
    retention_refund(run, kept_bytes);
    list_append(&run->scheduler->ended, &run->in_ended, run);
    retention_charge(run,
                     kept_bytes + sizeof *run + sizeof *run->job + run->nodes.count * NODE_BYTES);
}

size_t retention_history_limit(const struct run *run, size_t usual)
{
    return run->scheduler->live_bytes > LIMIT_LIVE_KEPT_BYTES ? LIMIT_HISTORY_SHARE : usual;
}

muster_status retention_check_room(const struct run *run, size_t more_bytes, muster_error *error)
{
    if (run->scheduler->live_bytes + more_bytes <= LIMIT_LIVE_KEPT_BYTES)
        return MUSTER_OK;
    return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                     "the scheduler is at its limit of %ld MiB for the values, routes, logs and "
                     "events of all live jobs",
                     LIMIT_LIVE_KEPT_BYTES / MIB);
}

muster_status retention_check_group_room(const struct run *run, muster_error *error)
{
    if (run->scheduler->group_bytes < LIMIT_GROUP_BYTES)
        return MUSTER_OK;
    return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                     "the scheduler is at its limit of %ld MiB for the groups and instances of all "
                     "jobs",
                     LIMIT_GROUP_BYTES / MIB);
}
