/* What runs keep in memory, and what gives way when that is too much.
 *
 * A live run is charged for its values, routes, log, events and former nodes. Its other nodes are
 * bounded by their number. An ended run is charged for all that it still has. Groups are counted
 * apart, so that no job's values can keep another from forming its world. */
#include "server/scheduler/core/parts.h"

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

/* A process that is started again and again in vain leaves many runs that never formed. They go
 * first, so that it does not push out the runs that did something. */
void retention_forget_surplus(struct scheduler *scheduler)
{
    while (scheduler->ended.count > LIMIT_ENDED_RUNS ||
           (scheduler->ended.count > 1 && scheduler->ended_bytes > LIMIT_ENDED_KEPT_BYTES))
        run_forget(
            list_first(scheduler->unformed.count > 0 ? &scheduler->unformed : &scheduler->ended));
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
