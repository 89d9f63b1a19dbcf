/* A run's life, from its first node until it is forgotten. */
#include "server/scheduler/parts.h"

#include <assert.h>
#include <stdlib.h>

enum {
    RUN_ID_DIGITS = 12,
    HEARTBEATS_PER_TIMEOUT = 5
};

static const bool may_move[RUN_STATE_END][RUN_STATE_END] = {
    [RUN_FORMING] = {[RUN_READY] = true, [RUN_FINISHED] = true, [RUN_FAILED] = true},
    [RUN_READY] = {[RUN_FINISHED] = true, [RUN_FAILED] = true},
};

const char *run_state_name(enum run_state state)
{
    static const char *const names[RUN_STATE_END] = {"", "forming", "ready", "finished", "failed"};
    return names[state];
}

static int64_t seats_of(const struct run *run)
{
    return run->settings.workers + run->settings.servers;
}

static size_t nodes_of(const struct run *run)
{
    return run->nodes.count + run->retired.count;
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

static bool roster_init(struct run *run, enum role role, int64_t size)
{
    struct roster *roster = &run->rosters[role];
    roster->size = (int32_t)size;
    roster->world = (struct group){.run = run, .key = "world", .world_of = role};
    roster->by_rank = calloc((size_t)size + 1, sizeof(struct node *));
    return roster->by_rank != NULL;
}

struct run *run_new(struct scheduler *scheduler, const char *job, const char *id,
                    const struct job_settings *settings)
{
    struct run *run = calloc(1, sizeof *run);
    if (run == NULL)
        return NULL;
    run->scheduler = scheduler;
    run->state = RUN_FORMING;
    run->settings = *settings;
    run->started_ms = scheduler->now_ms;
    /* Once a second keeps the status fresh; large jobs beat more slowly, to bound the total. */
    run->heartbeat_ms =
        MIN(settings->node_timeout_ms / HEARTBEATS_PER_TIMEOUT, 1000 + seats_of(run) / 10);
    scheduler->live_runs++;
    scheduler->live_seats += seats_of(run);
    if (id[0] != '\0')
        TEXT_COPY(run->id, id);
    else
        scheduler_random_hex(scheduler, run->id, RUN_ID_DIGITS);

    if (roster_init(run, ROLE_WORKER, settings->workers) &&
        roster_init(run, ROLE_SERVER, settings->servers))
        run->job = find_or_add_job(scheduler, job);
    if (run->job == NULL) {
        run_free(run);
        return NULL;
    }
    list_append(&run->job->runs, &run->in_job, run);
    liveness_start(run);
    return run;
}

/* An ended run keeps only what status shows, and what tells its nodes how it ended. */
static void drop_live_parts(struct run *run)
{
    struct scheduler *scheduler = run->scheduler;
    groups_free(run);
    agenda_cancel(&scheduler->agenda, &run->pulse);
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        free(run->rosters[role].by_rank);
        run->rosters[role].by_rank = NULL;
    }
    scheduler->live_runs--;
    scheduler->live_seats -= seats_of(run);
}

void run_free(struct run *run)
{
    struct scheduler *scheduler = run->scheduler;
    struct job *job = run->job;
    if (run_is_live(run))
        drop_live_parts(run);
    else
        scheduler->ended_nodes -= nodes_of(run);

    struct node *node;
    while ((node = list_first(&run->nodes)) != NULL || (node = list_first(&run->retired)) != NULL)
        node_free(node);
    events_free(run);
    agenda_cancel(&scheduler->agenda, &run->deadline);
    list_remove(&run->in_ended);
    list_remove(&run->in_job);
    free(run);

    if (job != NULL && job->runs.count == 0) {
        index_remove(&scheduler->jobs_by_name, job->name);
        list_remove(&job->in_scheduler);
        free(job);
    }
}

static void forget(struct run *run)
{
    scheduler_record((struct record){RECORD_FORGOTTEN, .run = run});
    run_free(run);
}

static void on_expired(struct alarm *alarm)
{
    forget(CONTAINER_OF(alarm, struct run, deadline));
}

void run_forget_surplus(struct scheduler *scheduler)
{
    while (scheduler->ended.count > LIMIT_ENDED_RUNS ||
           (scheduler->ended.count > 1 && scheduler->ended_nodes > LIMIT_ENDED_NODES))
        forget(list_first(&scheduler->ended));
}

static void end(struct run *run)
{
    struct scheduler *scheduler = run->scheduler;
    const bool has_failed = run->state == RUN_FAILED;
    muster_error outcome;
    run_check_live(run, &outcome);
    events_emit(run, has_failed ? EVENT_JOB_FAILED : EVENT_JOB_FINISHED, &run->first_cause, 0);
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        liveness_stop(node);
        waiter_refuse_all(&node->waiters, &outcome);
        events_end_stream(node, NULL);
    }
    drop_live_parts(run);

    run->ended_ms = scheduler->now_ms;
    list_append(&scheduler->ended, &run->in_ended, run);
    scheduler->ended_nodes += nodes_of(run);
    agenda_set(&scheduler->agenda, &run->deadline, scheduler->now_ms + LIMIT_ENDED_RUN_MS,
               on_expired);
}

void run_move(struct run *run, enum run_state state)
{
    assert(may_move[run->state][state]);
    run->state = state;
    agenda_cancel(&run->scheduler->agenda, &run->deadline);
    scheduler_record((struct record){RECORD_RUN, .run = run});
    if (run_is_live(run))
        events_emit(run, EVENT_JOB_READY, NULL, 0);
    else
        end(run);
}

void run_fail(struct run *run, const struct cause *cause)
{
    run->first_cause = *cause;
    /* One that the job had got over would be taken for what led to this. */
    if (run->scheduler->now_ms - run->group_failure_ms > LIMIT_VERDICT_MS)
        run->group_failure = (struct cause){0};
    run_move(run, RUN_FAILED);
}

muster_status run_check_live(const struct run *run, muster_error *error)
{
    if (run->state == RUN_FAILED)
        return error_copy(error, &run->first_cause.error);
    if (run->state == RUN_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "job \"%s\" has finished",
                         run->job->name);
    return MUSTER_OK;
}

static void on_not_formed(struct alarm *alarm)
{
    struct run *run = CONTAINER_OF(alarm, struct run, deadline);
    struct cause cause = {0};
    error_blame(&cause.error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                "the job did not form in %s: %s",
                text_duration(run->scheduler->now_ms - run->started_ms).text,
                run_describe_forming(run).text);
    run_fail(run, &cause);
}

void run_must_form_by(struct run *run, int64_t deadline_ms)
{
    if (run->deadline.order == 0 || deadline_ms < run->deadline.due_ms)
        agenda_set(&run->scheduler->agenda, &run->deadline, deadline_ms, on_not_formed);
}
