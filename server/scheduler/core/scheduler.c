#include "server/scheduler/core/launcher_parts.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct scheduler *scheduler_new(const struct scheduler_effects *effects)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (scheduler == NULL)
        return NULL;
    scheduler->effects = *effects;
    scheduler->on_scaling_overdue = membership_on_scaling_overdue;
    scheduler->on_rendezvous_due = rendezvous_review;
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (scheduler == NULL)
        return;
    launchers_free(scheduler);
    const struct job *job;
    while ((job = list_first(&scheduler->jobs)) != NULL)
        run_free(list_first(&job->runs));
    assert(scheduler->group_bytes == 0 && scheduler->waiter_count == 0);
    free(scheduler);
}

void scheduler_advance(struct scheduler *scheduler, int64_t now_ms)
{
    scheduler->awake_ms = scheduler->now_ms;
    scheduler->now_ms = MAX(scheduler->now_ms, now_ms);
    scheduler->late_ms =
        scheduler->now_ms - MIN(scheduler_next_due_ms(scheduler), scheduler->now_ms);
    timer_heap_fire(&scheduler->timers, scheduler->now_ms);
    retention_forget_surplus(scheduler);
}

bool scheduler_defer_after_stall(struct scheduler *scheduler, struct timer *timer,
                                 void (*on_timer)(struct timer *), bool *was_deferred)
{
    enum {
        STALL_MS = 1000
    };
    if (*was_deferred || scheduler->late_ms < STALL_MS)
        return false;
    *was_deferred = true;
    timer_heap_set(&scheduler->timers, timer, scheduler->now_ms + LIMIT_RECONNECT_MS, on_timer);
    return true;
}

int64_t scheduler_now_ms(const struct scheduler *scheduler)
{
    return scheduler->now_ms;
}

int64_t scheduler_next_due_ms(const struct scheduler *scheduler)
{
    return timer_heap_next_ms(&scheduler->timers);
}

static void record(const struct record *made)
{
    const struct scheduler_effects *effects = &made->run->scheduler->effects;
    if (!made->run->is_silent)
        effects->record(effects->context, made);
}

void record_change(const struct run *run, enum record_kind kind, const void *item)
{
    record(&(struct record){kind, RECORD_CHANGED, run, item});
}

void record_notable(const struct run *run, enum record_kind kind, const void *item)
{
    record(&(struct record){kind, RECORD_NOTABLE, run, item});
}

void record_drop(const struct run *run, enum record_kind kind, const void *item)
{
    record(&(struct record){kind, RECORD_DROPPED, run, item});
}

void scheduler_random_hex(struct scheduler *scheduler, char *to, size_t digits)
{
    uint8_t bytes[TOKEN_DIGITS / 2];
    scheduler->effects.random(scheduler->effects.context, bytes, digits / 2);
    text_hex(to, bytes, digits / 2);
}

muster_status scheduler_renew_lease(struct scheduler *scheduler, const char *lease,
                                    const struct identity *identity, struct node **out,
                                    muster_error *error)
{
    if (lease[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "lease is missing; Register gives one");
    struct node *node = INDEX_FIND(&scheduler->nodes_by_lease, lease, struct node, lease);
    if (node == NULL)
        return error_blame(error, MUSTER_NOT_FOUND, MUSTER_REASON_SCHEDULER_LOST, -1,
                           "the lease is unknown: it is mistyped, its run is long over, or the "
                           "scheduler restarted without --state");
    if (!identity_equals(identity, &node->identity))
        return error_set(error, MUSTER_PERMISSION_DENIED, "the lease was not given to %s",
                         identity_format(identity).text);
    if (node->state == NODE_LOST)
        return error_copy(error, &node->departure.fate);
    if (strcmp(identity->certificate, node->identity.certificate) != 0) {
        node->identity = *identity;
        record_change(node->run, RECORD_NODE, node);
    }
    liveness_renew(node);
    *out = node;
    return MUSTER_OK;
}

muster_status scheduler_choose_job(const struct identity *identity, const char *named,
                                   const char **out, muster_error *error)
{
    *out = named[0] != '\0' ? named : identity->job;
    if ((*out)[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "job is missing");
    if (identity->job[0] != '\0' && strcmp(identity->job, *out) != 0)
        return error_set(
            error, MUSTER_PERMISSION_DENIED,
            "the certificate is confined to job \"%s\", so it cannot act in job \"%.128s\"",
            identity->job, *out);
    return text_check_name("job", *out, LIMIT_NAME_BYTES, error);
}

const struct list *scheduler_jobs(const struct scheduler *scheduler)
{
    return &scheduler->jobs;
}

muster_status scheduler_find_run(const struct scheduler *scheduler, const struct identity *identity,
                                 const char *job_name, const char *run_id, struct run **out,
                                 muster_error *error)
{
    const muster_status status = scheduler_choose_job(identity, job_name, &job_name, error);
    if (status != MUSTER_OK)
        return status;
    const struct job *job = INDEX_FIND(&scheduler->jobs_by_name, job_name, struct job, name);
    const struct rendezvous *rendezvous = rendezvous_find(scheduler, job_name);
    if (job == NULL && rendezvous != NULL && rendezvous->waiting_count > 0)
        return error_set(error, MUSTER_NOT_FOUND,
                         "there is no job \"%s\" yet: %zu of its launchers %s for the rest",
                         job_name, rendezvous->waiting_count,
                         rendezvous->waiting_count == 1 ? "waits" : "wait");
    if (job == NULL)
        return error_set(error, MUSTER_NOT_FOUND, "there is no job \"%s\"", job_name);

    *out = run_id[0] == '\0' ? list_last(&job->runs) : job_find_run(job, run_id);
    if (*out != NULL)
        return MUSTER_OK;
    return error_set(error, MUSTER_NOT_FOUND, "job \"%s\" has no run \"%.128s\"", job_name, run_id);
}
