/* The root of the scheduler's state, and the effects through which it acts on the outside. */
#pragma once

#include "common/base/error.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Each names the type of its record's item. */
enum record_kind {
    RECORD_RUN,
    RECORD_NODE,
    RECORD_RECEIPT,
    RECORD_ROUTE, /* An entry. */
    RECORD_GROUP,
    RECORD_GENERATION,
    RECORD_MEMBER,
    RECORD_INSTANCE,
    RECORD_EVENT,
    RECORD_VALUE, /* An entry. */
    RECORD_LOG_LINE,
    RECORD_KIND_END
};

enum record_change {
    RECORD_CHANGED,
    RECORD_NOTABLE, /* The same, and worth telling an operator. */
    RECORD_DROPPED, /* With all that belongs to it. */
};

/* A change that must be stored before any later answer leaves. Heartbeats make none. */
struct record {
    enum record_kind kind;
    enum record_change change;
    const struct run *run;
    const void *item;
};

struct launcher;

/* What they are given is valid until they return. They must not call back into the scheduler. */
struct scheduler_effects {
    void *context;
    void (*random)(void *context, uint8_t *bytes, size_t size);
    void (*record)(void *context, const struct record *record);
    void (*group_formed)(void *context, void *caller, const struct member *member);
    void (*finished)(void *context, void *caller, const struct node *node, bool have_all_finished);
    void (*pushed)(void *context, void *caller, const struct job_event *event);
    /* Refuses a blocked call, or ends an event stream; with success if `error` is NULL. */
    void (*ended)(void *context, void *caller, const muster_error *error);
    void (*instance_resolved)(void *context, void *caller, const struct instance *instance);
    void (*found)(void *context, void *caller, const struct entry *entry);
    void (*passed)(void *context, void *caller);
    /* These are sent on a launcher's stream, which stays open. */
    void (*placed)(void *context, void *caller, const struct launcher *launcher);
    void (*still_waiting)(void *context, void *caller, const char *why);
    void (*launch_failed)(void *context, void *caller, const struct cause *cause);
    void (*launch_succeeded)(void *context, void *caller);
};

struct scheduler {
    struct scheduler_effects effects;
    int64_t now_ms;
    int64_t awake_ms; /* The time before that. */
    int64_t late_ms;  /* By how much the step between the two overshot the first alarm. */
    int64_t queued_since_ms;
    struct timer_heap timers;
    struct list jobs;
    uint64_t job_count;
    struct index jobs_by_name;
    struct index nodes_by_lease;
    struct list ended;    /* Runs, oldest first. */
    struct list unformed; /* Those of them that never formed, and are not their job's latest. */
    size_t live_runs;
    int64_t live_slots;
    uint64_t run_count;
    size_t live_bytes; /* See retention.c. */
    size_t ended_bytes;
    size_t group_bytes;
    size_t waiter_count;

    struct list rendezvous;
    struct index rendezvous_by_job;
    struct index launchers_by_id;
    size_t launcher_count;
    int64_t launched_processes;
    void (*on_scaling_overdue)(struct timer *timer);
    void (*on_rendezvous_due)(struct timer *timer);
};
