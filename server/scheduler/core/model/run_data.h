/* Jobs and their runs. A job is a name; a run is one execution of it, from its first node until it
 * finishes or fails. Only the core changes these structs. The RPC layer and the store read them. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"

/* The nodes of one role, by rank. A hole is a rank whose node has gone or never came. A slot is
 * the right to one of the ranks, which a node can have before it is known which. */
struct rank_table {
    int32_t size;
    /* The ranks from this one up were added by a scale-out that is under way. With no scale-out,
     * this equals `size`. */
    int32_t settled;
    int32_t present;   /* The number of ranks that are not holes. */
    int32_t newcomers; /* The number of present nodes whose rank is `settled` or above. */
    int32_t departing; /* The number of present nodes that a scale-in will remove. */
    int32_t finished;
    int32_t lowest_hole;    /* No rank below this is a hole. */
    int32_t finished_hint;  /* Where the last search found a node that has finished. */
    int32_t unblocked_hint; /* Where the last search found a node that is not blocked. */
    int32_t capacity;
    struct node **by_rank; /* While the run forms, holds only the nodes that asked for a rank. */
    struct list spares;

    /* The ranks that were removed since the records of all nodes were last written. Each removal
     * lowered the ranks above it by one. A restart replays this list, so that one loss does not
     * have to rewrite the record of every node. */
    int32_t closings[LIMIT_CLOSINGS];
    int32_t closing_count;

    bool has_new_ranks;     /* The run's epoch will rise once no hole is left. */
    bool is_changing;       /* The run's change of size affects this role. */
    uint64_t resize_due_id; /* The last world communicator that was told to form again. */
    name_text step_id; /* The srun step, mpirun or torchrun that its nodes come from, or empty. */
    struct group world;
};

/* A change of size that is under way. membership/scaling.h explains its stages. */
struct size_change {
    enum run_state kind; /* RUN_SCALING_OUT, RUN_SCALING_IN, RUN_ROLLING_BACK, or 0. */
    /* A job that had shrunk is growing again, and takes as many newcomers as there are. */
    bool is_open_ended;
    bool is_applied; /* Members have been told to act on the change, or have done so. */
    bool has_formed; /* A world of the new size has formed. */
    int64_t timeout_ms;
    int64_t old_workers;
    uint64_t sequence; /* The sequence number of the event that started the change. */
    struct timer deadline;
};

/* The failures that explain a run's state. */
struct run_causes {
    struct cause first;         /* Why the run failed. */
    struct cause loss;          /* The latest loss that happened while the run was not degraded. */
    struct cause group_failure; /* The latest failure of any group. */
    int64_t group_failure_ms;
};

struct run_groups {
    struct list keyed;   /* Every group but the worlds. */
    struct list idle;    /* Keyed groups that nobody uses, least recently used first. */
    struct list forming; /* Groups that have waiters, including the worlds. */
    struct index by_key;
    uint64_t communicator_count;
    size_t instance_count;
};

struct run_event_log {
    struct list kept; /* The latest events, oldest first. */
    uint64_t total;   /* Includes the events that have been dropped. */
};

/* The lines that a run's nodes have logged. */
struct run_job_log {
    struct list kept; /* The latest lines, oldest first. */
    uint64_t total;   /* Includes the lines that have been dropped. */
    size_t bytes;
};

struct run_barriers {
    struct list open;
    struct index by_name;
    uint64_t total; /* Includes the barriers that have ended. */
};

/* The blocked calls and receipts of admins. Those of a node are kept in the node. */
struct run_admin_calls {
    struct list waiters;
    struct list receipts;
};

/* Under `shrink`, a run may start with fewer nodes once none has come for the settle time. */
struct run_settling {
    struct timer timer;
    int64_t arrived_ms; /* When the latest node came. */
    bool has_settled;   /* The settle time has passed since `arrived_ms`. */
};

/* The times when the scheduler itself was not running. See liveness/stall.h. */
struct run_stalls {
    struct timer timer;
    int64_t checked_ms;
    int64_t total_ms;
    int64_t resumed_ms; /* When the latest stall ended. */
};

/* The latest description of who is missing from a group, an instance or a barrier. */
struct missing_cache {
    /* The group, instance or barrier that `words` describes. It may have been freed, so only
     * compare this pointer. */
    const void *from;
    int64_t found_ms;
    muster_error words;
};

/* Results that take a pass over all nodes, and that many callers may want at about the same time.
 */
struct run_cache {
    struct buffer listed; /* Pointers to a prefix of the run's `nodes`, to read them by position. */
    struct run_waits *waits; /* The last result of run_find_waits for a large run, or NULL. */
    struct missing_cache missing;
};

struct run {
    struct scheduler *scheduler;
    struct job *job;
    struct list_entry in_job;
    struct list_entry in_ended;
    struct list_entry in_unformed;

    uint64_t number; /* Rises with each run of any job. */
    name_text id;    /* The id that its nodes state. Earlier runs of the job may have had it too. */
    int32_t repeat;  /* 0 for the first run with that id, 2 for the second, and so on. */
    name_text unique_id; /* The id, with "#2" after it for a repeat. Readers use this name. */
    struct job_settings settings;
    int64_t first_workers; /* The number of workers that the run began with. */
    int64_t first_servers; /* The number of servers that the run began with. */
    int64_t heartbeat_ms;

    enum run_state state;
    uint64_t epoch; /* Rises whenever a role has new ranks and no holes. */
    bool have_workers_finished;
    bool is_silent;     /* The run is being freed or restored, and makes no records. */
    bool is_superseded; /* The run ends only so that a new launch can begin. */
    int64_t started_ms;
    int64_t ended_ms;
    /* When the run must have formed or filled its holes, or when an ended run is forgotten. */
    struct timer deadline;
    int64_t replacement_ms; /* How long a degraded run was given to find replacements. */
    int64_t suspended_until_ms;
    struct size_change change;
    struct run_causes causes;
    struct run_settling settle;
    struct run_stalls stall;

    struct rank_table rank_tables[ROLE_END];
    struct list nodes;
    struct list retired;   /* Former nodes, oldest first. */
    struct list probers;   /* Nodes that can be asked to dial a node that may have exited. */
    struct list finishers; /* Blocked Finish calls. */
    struct index nodes_by_id;
    struct index nodes_by_launcher; /* Includes the retired nodes. */
    uint64_t node_count;
    uint64_t order_count;
    size_t trim_count; /* `retired` is not trimmed again until it is longer than this. */

    struct run_groups grouping;
    struct run_event_log event_log;
    struct run_job_log job_log;
    struct run_barriers barrier_set;
    struct entry_table values;
    struct entry_table routes;
    struct run_admin_calls admin;
    struct run_cache cache;

    int64_t slots;     /* The run's share of the scheduler's `live_slots`. */
    size_t kept_bytes; /* The run's share of the scheduler's `live_bytes` or `ended_bytes`. */
};

struct job {
    struct list_entry in_scheduler;
    uint64_t number; /* Rises along the scheduler's list of jobs. */
    name_text name;
    struct list runs;        /* Oldest first; only the last can be live. */
    struct index runs_by_id; /* Keyed by `unique_id`. */
};

static inline struct run *job_find_run(const struct job *job, const char *unique_id)
{
    return INDEX_FIND(&job->runs_by_id, unique_id, struct run, unique_id);
}

static inline bool run_is_live(const struct run *run)
{
    return run->state != RUN_FINISHED && run->state != RUN_FAILED;
}

/* Returns the active or finished node that has the rank, or NULL for a hole. */
static inline struct node *rank_table_holder(const struct rank_table *table, int32_t rank)
{
    struct node *node = table->by_rank[rank];
    return node != NULL && !node_is_gone(node) ? node : NULL;
}
