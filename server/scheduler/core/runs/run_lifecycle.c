/* A run's life, from its first node until it is forgotten. */
#include "server/scheduler/core/launcher_parts.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/settings.h"

enum {
    RUN_ID_DIGITS = 12,
    HEARTBEATS_PER_TIMEOUT = 5,
    FEWEST_HEARTBEATS = 3,
    NODES_PER_MS = 3 /* Heartbeats that one job should ask of the scheduler. */
};

#define ENDS [RUN_FINISHED] = true, [RUN_FAILED] = true
#define RECOVERS [RUN_READY] = true, [RUN_DEGRADED] = true

/* clang-format off */
static const bool may_move[RUN_STATE_END][RUN_STATE_END] = {
    [RUN_FORMING] = {ENDS, [RUN_READY] = true},
    [RUN_READY] = {ENDS, [RUN_DEGRADED] = true, [RUN_SCALING_OUT] = true, [RUN_SCALING_IN] = true},
    [RUN_DEGRADED] = {ENDS, [RUN_READY] = true, [RUN_SCALING_OUT] = true, [RUN_SCALING_IN] = true,
                      [RUN_ROLLING_BACK] = true},
    [RUN_SCALING_OUT] = {ENDS, RECOVERS, [RUN_ROLLING_BACK] = true},
    [RUN_SCALING_IN] = {ENDS, RECOVERS, [RUN_ROLLING_BACK] = true},
    [RUN_ROLLING_BACK] = {ENDS, RECOVERS},
};
/* clang-format on */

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

static void spell_unique_id(struct run *run)
{
    char suffix[16] = "";
    if (run->repeat > 0)
        text_append(suffix, sizeof suffix, "#%d", run->repeat);
    text_copy(run->unique_id, sizeof run->unique_id - strlen(suffix), run->id);
    text_append(run->unique_id, sizeof run->unique_id, "%s", suffix);
}

/* A requeued job, or a script that joins twice, states its run id again; so does a stray process.
 * The new run must not hide the earlier one from those who read it by that id. */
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
    /* Once a second keeps the status fresh; large jobs beat more slowly, to bound the total. */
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

/* An ended run keeps what status shows, its values and log, and what tells its nodes how it ended.
 */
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

static void end(struct run *run)
{
    muster_error outcome;
    run_check_live(run, &outcome);
    if (run->state == RUN_FAILED)
        events_emit(run, EVENT_JOB_FAILED, &run->causes.first, 0);
    else
        events_announce(run, EVENT_JOB_FINISHED, "the job has finished");
    waiter_refuse_all(&run->admin.waiters, &outcome);
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        node_stop_liveness(node);
        waiter_refuse_all(&node->waiters, &outcome);
        events_end_stream(node, NULL);
    }
    run_move_to_ended(run);
    launchers_note_run_end(run);
}

void run_move(struct run *run, enum run_state state)
{
    assert(may_move[run->state][state]);
    run->state = state;
    if (!run_is_live(run))
        run->ended_ms = run->scheduler->now_ms;
    timer_heap_cancel(&run->scheduler->timers, &run->deadline);
    record_notable(run, RECORD_RUN, run);
    if (state == RUN_READY)
        events_announce(run, EVENT_JOB_READY, "the job is ready, with %d %s",
                        run->rank_tables[run_main_role(run)].size, role_plural(run_main_role(run)));
    else if (state == RUN_DEGRADED)
        membership_await_replacement(run);
    else if (!run_is_live(run))
        end(run);
}

void run_fail(struct run *run, const struct cause *cause)
{
    run->causes.first = *cause;
    /* One that the job had got over would be taken for what led to this. */
    if (run->scheduler->now_ms - run->causes.group_failure_ms > LIMIT_VERDICT_MS)
        run->causes.group_failure = (struct cause){0};
    run_move(run, RUN_FAILED);
}

void run_correct_outcome(struct run *run, const struct cause *cause)
{
    const bool had_finished = run->state == RUN_FINISHED;
    run->state = RUN_FAILED;
    run->causes.first = *cause;
    run->causes.group_failure = (struct cause){0};
    record_notable(run, RECORD_RUN, run);
    if (had_finished)
        events_emit(run, EVENT_JOB_FAILED, cause, 0);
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
