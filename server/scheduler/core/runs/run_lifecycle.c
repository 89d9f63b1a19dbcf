#include "server/scheduler/core/runs/run_lifecycle.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/group_queue.h"
#include "server/scheduler/core/liveness/stall.h"
#include "server/scheduler/core/membership/node_lifecycle.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/services/log_lines.h"
#include "server/scheduler/core/services/receipts.h"
#include "server/scheduler/core/services/table.h"
#include "server/scheduler/core/waiter.h"

enum {
    RUN_ID_DIGITS = 12,
    HEARTBEATS_PER_TIMEOUT = 5,
    FEWEST_HEARTBEATS = 3,
    /* The most heartbeats per millisecond that one job's nodes should send together. */
    NODES_PER_MS = 3
};

static void spell_unique_id(struct run *run)
{
    char suffix[16] = "";
    if (run->repeat > 0)
        text_append(suffix, sizeof suffix, "#%d", run->repeat);
    text_copy(run->unique_id, sizeof run->unique_id - strlen(suffix), run->id);
    text_append(run->unique_id, sizeof run->unique_id, "%s", suffix);
}

/* Numbers a run whose id an earlier run of the job had, so that the earlier run can still be read
 * by that id. Ids repeat when a job is requeued, a script joins twice, or a stray process
 * registers. */
static void choose_unique_id(struct run *run, const struct job *job)
{
    const struct run *latest = list_last(&job->runs);
    if (run->repeat == 0 && latest != NULL && strcmp(latest->id, run->id) == 0)
        run->repeat = MAX(latest->repeat, 1) % INT32_MAX + 1;
    spell_unique_id(run);
    while (job_find_run(job, run->unique_id) != NULL) {
        run->repeat = MAX(run->repeat, 1) % INT32_MAX + 1;
        spell_unique_id(run);
    }
}

static struct job *find_or_add_job(struct scheduler *scheduler, const char *name)
{
    struct job *job = INDEX_FIND(&scheduler->jobs_by_name, name, struct job, name);
    if (job != NULL)
        return job;
    job = calloc(1, sizeof *job);
    if (job == NULL || !TEXT_COPY(job->name, name) ||
        !index_add(&scheduler->jobs_by_name, job->name)) {
        free(job);
        return NULL;
    }
    job->number = ++scheduler->job_count;
    list_append(&scheduler->jobs, &job->in_scheduler, job);
    return job;
}

bool run_adopt(struct scheduler *scheduler, struct run *run, const char *job)
{
    run->scheduler = scheduler;
    run->values.run = run->routes.run = run;
    scheduler->run_count = MAX(scheduler->run_count, run->number);
    scheduler->live_runs++;
    run_count_slots(run);
    bool has_room = true;
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        struct rank_table *table = &run->rank_tables[role];
        const int64_t wanted = role == ROLE_WORKER ? run->settings.workers : run->settings.servers;
        table->world = (struct group){.run = run, .key = "world", .world_of = role};
        has_room &=
            rank_table_reserve(table, MAX(MAX(wanted, table->size), run->change.old_workers));
    }
    run->job = has_room ? find_or_add_job(scheduler, job) : NULL;
    if (run->job == NULL) {
        run_free(run);
        return false;
    }
    choose_unique_id(run, run->job);
    if (!index_add(&run->job->runs_by_id, run->unique_id)) {
        run_free(run);
        return false;
    }
    struct run *previous = list_last(&run->job->runs);
    if (previous != NULL && previous->epoch == 0)
        list_append(&scheduler->unformed, &previous->in_unformed, previous);
    list_append(&run->job->runs, &run->in_job, run);
    return true;
}

struct run *run_new(struct scheduler *scheduler, const char *job, const char *id,
                    const struct job_settings *settings)
{
    struct run *run = calloc(1, sizeof *run);
    if (run == NULL)
        return NULL;
    run->number = scheduler->run_count + 1;
    run->state = RUN_FORMING;
    run->settings = *settings;
    run->first_workers = settings->workers;
    run->first_servers = settings->servers;
    run->rank_tables[ROLE_WORKER].size = run->rank_tables[ROLE_WORKER].settled =
        (int32_t)settings->workers;
    run->rank_tables[ROLE_SERVER].size = run->rank_tables[ROLE_SERVER].settled =
        (int32_t)settings->servers;
    run->started_ms = scheduler->now_ms;
    /* A heartbeat each second keeps the status fresh. Large jobs beat more slowly, to bound the
     * total. */
    const int64_t least_ms = MIN(settings->node_timeout_ms / HEARTBEATS_PER_TIMEOUT, 1000);
    run->heartbeat_ms = MIN(MAX(least_ms, (settings->workers + settings->servers) / NODES_PER_MS),
                            settings->node_timeout_ms / FEWEST_HEARTBEATS);
    if (id[0] != '\0')
        TEXT_COPY(run->id, id);
    else
        scheduler_random_hex(scheduler, run->id, RUN_ID_DIGITS);
    if (!run_adopt(scheduler, run, job))
        return NULL;
    stall_start_checks(run);
    record_notable(run, RECORD_RUN, run);
    return run;
}

/* Frees what an ended run no longer needs. The run keeps its values and log, what status shows, and
 * what tells its nodes how it ended. */
static void drop_live_parts(struct run *run)
{
    struct timer_heap *timers = &run->scheduler->timers;
    LIST_EACH (struct waiter, waiter, &run->admin.waiters, in_node)
        scheduler_withdraw(waiter);
    groups_free(run);
    table_clear(&run->routes);
    receipts_drop(run, &run->admin.receipts);
    LIST_EACH (struct node, node, &run->nodes, in_run)
        receipts_drop(run, &node->receipts);
    timer_heap_cancel(timers, &run->stall.timer);
    timer_heap_cancel(timers, &run->settle.timer);
    timer_heap_cancel(timers, &run->change.deadline);
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        free(run->rank_tables[role].by_rank);
        run->rank_tables[role].by_rank = NULL;
    }
    run->scheduler->live_runs--;
    run->scheduler->live_slots -= run->slots;
    run->slots = 0;
}

void run_free(struct run *run)
{
    struct scheduler *scheduler = run->scheduler;
    struct job *job = run->job;
    run->is_silent = true;
    if (run->in_ended.list == NULL)
        drop_live_parts(run);

    struct node *node;
    while ((node = list_first(&run->nodes)) != NULL || (node = list_first(&run->retired)) != NULL)
        node_free(node);
    events_free(run);
    table_clear(&run->values);
    log_lines_free(run);
    timer_heap_cancel(&scheduler->timers, &run->deadline);
    retention_refund(run, run->kept_bytes);
    buffer_fini(&run->cache.listed);
    free(run->cache.waits);
    if (job != NULL)
        index_remove(&job->runs_by_id, run->unique_id);
    list_remove(&run->in_unformed);
    list_remove(&run->in_ended);
    list_remove(&run->in_job);
    free(run);

    if (job != NULL && job->runs.count == 0) {
        index_remove(&scheduler->jobs_by_name, job->name);
        list_remove(&job->in_scheduler);
        free(job);
    }
}

void run_forget(struct run *run)
{
    record_drop(run, RECORD_RUN, run);
    run_free(run);
}

static void on_expired(struct timer *timer)
{
    run_forget(CONTAINER_OF(timer, struct run, deadline));
}

void run_move_to_ended(struct run *run)
{
    struct scheduler *scheduler = run->scheduler;
    drop_live_parts(run);
    retention_note_end(run);
    timer_heap_set(&scheduler->timers, &run->deadline,
                   MIN(run->ended_ms, scheduler->now_ms) + LIMIT_ENDED_RUN_MS, on_expired);
}

/* A process that keeps failing and being restarted leaves many runs that never formed. Those are
 * forgotten first, so that they do not push out the runs that did some work. */
void run_forget_surplus(struct scheduler *scheduler)
{
    while (scheduler->ended.count > LIMIT_ENDED_RUNS ||
           (scheduler->ended.count > 1 && scheduler->ended_bytes > LIMIT_ENDED_KEPT_BYTES))
        run_forget(
            list_first(scheduler->unformed.count > 0 ? &scheduler->unformed : &scheduler->ended));
}
