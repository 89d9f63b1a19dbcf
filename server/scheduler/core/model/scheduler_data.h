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

/* The kind of a record, which gives the type of its item. */
enum record_kind {
    RECORD_RUN,
    RECORD_NODE,
    RECORD_RECEIPT,
    RECORD_ROUTE, /* The item is a struct entry. */
    RECORD_GROUP,
    RECORD_GENERATION,
    RECORD_MEMBER,
    RECORD_INSTANCE,
    RECORD_EVENT,
    RECORD_VALUE, /* The item is a struct entry. */
    RECORD_LOG_LINE,
    RECORD_KIND_END
};

enum record_change {
    RECORD_CHANGED,
    RECORD_NOTABLE, /* Changed, and worth telling an operator. */
    RECORD_DROPPED, /* The item is removed, with every record that belongs to it. */
};

/* A change that must be stored before any later answer leaves. Heartbeats make none. */
struct record {
    enum record_kind kind;
    enum record_change change;
    const struct run *run;
    const void *item;
};

struct launcher;

/* The callbacks through which the scheduler acts. Their arguments are valid only until they return,
 * and they must not call back into the scheduler. */
struct scheduler_effects {
    void *context;
    void (*random)(void *context, uint8_t *bytes, size_t size);
    void (*record)(void *context, const struct record *record);
    void (*group_formed)(void *context, void *caller, const struct member *member);
    void (*finished)(void *context, void *caller, const struct node *node, bool have_all_finished);
    void (*pushed)(void *context, void *caller, const struct job_event *event);
    /* Refuses a blocked call or ends a stream. A NULL error means success. */
    void (*ended)(void *context, void *caller, const muster_error *error);
    void (*instance_resolved)(void *context, void *caller, const struct instance *instance);
    void (*found)(void *context, void *caller, const struct entry *entry);
    void (*passed)(void *context, void *caller);
    /* The remaining effects send a message on a launcher's stream, which stays open. */
    void (*placed)(void *context, void *caller, const struct launcher *launcher);
    void (*still_waiting)(void *context, void *caller, const char *why);
    void (*launch_failed)(void *context, void *caller, const struct cause *cause);
    void (*launch_succeeded)(void *context, void *caller);
};

struct scheduler {
    struct scheduler_effects effects;
    int64_t now_ms;
    int64_t awake_ms;        /* The value of `now_ms` before the latest advance. */
    int64_t late_ms;         /* How overdue the earliest timer was at the latest advance. */
    int64_t queued_since_ms; /* See scheduler_note_queue. */
    struct timer_heap timers;
    struct list jobs;
    uint64_t job_count;
    struct index jobs_by_name;
    struct index nodes_by_lease;
    struct list ended;    /* The ended runs, oldest first. */
    struct list unformed; /* Ended runs that never formed and are not their job's latest. */
    size_t live_runs;
    int64_t live_slots; /* The ranks and spares of all live runs. */
    uint64_t run_count;
    size_t live_bytes; /* runs/retention.h explains the counts of bytes. */
    size_t ended_bytes;
    size_t group_bytes;
    size_t waiter_count;

    struct list rendezvous;
    struct index rendezvous_by_job;
    struct index launchers_by_id;
    size_t launcher_count;
    int64_t launched_processes;

    /* Timer handlers that scheduler_new fills in. The modules that set these timers cannot name the
     * handlers, because the handlers' modules depend on them. */
    void (*on_scaling_overdue)(struct timer *timer);
    void (*on_rendezvous_due)(struct timer *timer);
};
