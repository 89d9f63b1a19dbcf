/* The scheduler's state. Only the state machine changes it; the service and the store read it. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/random.h"
#include "common/base/timer_heap.h"
#include "common/pki/certificate.h"
#include "common/pki/identity.h"
#include "common/tensor/arguments.h"
#include "server/scheduler/core/model/job_data.h"

/* A collective that a node said it was waiting in. */
struct call_report {
    uint64_t communicator_id; /* 0 if there is none. */
    int32_t device;
    uint64_t sequence; /* 0 for a send or a receive. */
    uint32_t history;
    struct arguments arguments;
    int64_t elapsed_ms;
    int32_t waiting_for[LIMIT_CALL_PEERS];
    size_t waiting_count;
};

struct node {
    struct run *run;
    struct list_entry in_run;
    struct list_entry in_probers;
    struct list_entry in_spares; /* Free for brief uses while it is no spare. */
    uint64_t number;             /* In the order of arrival. */
    uint64_t order;              /* Rises along the run's list of nodes. */
    name_text id;
    name_text incarnation;
    char lease[TOKEN_DIGITS + 1];
    struct identity identity;
    enum role role;
    enum node_state state;
    int32_t rank;           /* -1 while it has none. One that has gone keeps its last. */
    int32_t requested_rank; /* Or -1. */
    bool is_rank_reserved;  /* Its launcher was promised that rank; the node did not ask for it. */
    int32_t closings;       /* How many of its roster's its rank accounts for. */
    int64_t join_timeout_ms;
    uint64_t prior_events;
    bool is_departing; /* The scale-in that has not been applied yet will remove it. */
    bool is_retired;   /* It is in the run's list of those, and no rank is kept for it. */

    name_text locality;
    char address[LIMIT_ADDRESS_BYTES + 1];
    enum inbound inbound;
    char fingerprint[FINGERPRINT_DIGITS + 1];
    uint8_t cpu_mask[LIMIT_CPU_MASK_BYTES];
    size_t cpu_mask_size;
    int32_t pid;
    name_text version;
    name_text launcher_id;
    char launcher_key[LIMIT_NAME_BYTES + 18]; /* That id and its number, if it has a launcher. */
    bool can_probe;
    bool can_pass_members;
    bool can_take_signals;

    struct timer timer;
    int64_t heard_ms;
    int64_t heard_stalled_ms; /* The run's `stalled_ms` at that time. */
    bool was_deferred;        /* Its loss has been put off once, after a stall. */
    void *watcher;            /* The caller who reads its events. */
    bool is_in_grace;         /* Its event stream closed, and nothing was heard since. */
    int64_t grace_end_ms;
    int64_t suspended_until_ms; /* Its launcher says that it is stopped, so it is not lost. */
    bool is_hard_to_reach;      /* It has needed a detour, so a refused dial proves nothing. */
    bool may_be_queued;         /* For a handshake, when its silence was last looked at. */

    /* Once it has gone. */
    muster_error fate; /* What it is told. */
    name_text successor;
    bool is_evicted;

    /* These help to find the cause of a failure, and are not stored. */
    char *failure_message;            /* What it said when it failed, or NULL. */
    uint64_t aborted_communicator_id; /* The latest of its communicators to be aborted, or 0. */

    struct call_report call; /* The one that it has waited in longest. */
    name_text call_group;
    uint64_t heartbeats;
    struct cause
        unseen_mismatch; /* A disagreement in a communicator that it left without an error. */
    struct list waiters;
    uint64_t abandoned_barrier; /* The barrier that it last gave up on. It was not late there. */
    struct list memberships;
    size_t member_count; /* Members that point to it, in generations that it may have let go of. */
    struct list routes;
    struct list receipts;
};

/* A node's place in a generation, for one of its devices. */
struct member {
    struct generation *generation;
    struct node *node;
    uint64_t node_number;
    struct list_entry in_node;
    name_text request_id;
    int32_t device;
    int32_t rank;
    int32_t task;
    uint64_t step;
    bool is_held; /* It is among its node's memberships. */
    bool has_reported;
    bool has_left;
    bool has_left_cleanly;    /* It saw no error, and `known` is its last call. */
    struct call_report known; /* The latest collective that it described. */
    struct call_report wait;  /* Current if `waited_at` is its node's count of heartbeats. */
    uint64_t waited_at;
    uint64_t asked_sequence; /* A call of its that another member is stuck in, or 0. */
    const struct member *asked_by;
};

/* What members must agree on for an instance. */
struct instance_terms {
    struct arguments arguments; /* The implementation is its algorithm; the root, its source. */
    uint64_t shape[LIMIT_DIMENSIONS];
    size_t dimensions;
};

struct instance {
    struct generation *generation;
    struct list_entry in_generation;
    name_text key;
    struct instance_terms terms; /* Once it is resolved. */
    bool is_resolved;
    muster_error failure;
    struct list waiters;
    int32_t arrived_count;
};

/* One forming of a group. Freed when the last member has let go of it. */
struct generation {
    struct group *group;
    uint64_t number;
    uint64_t communicator_id;
    char communicator_key[TOKEN_DIGITS + 1];
    uint64_t epoch;
    uint64_t step; /* The highest of its members'. */
    int32_t source_rank;
    bool is_copy_needed;
    bool wants_report;
    int32_t reports;
    struct cause failure;
    const struct member *first_left_cleanly; /* To have left so. */
    name_text device_type;
    const struct member *first_left; /* The lowest rank that has left, or NULL. */
    struct list instances;
    struct list open_instances; /* Apart from those, the ones that may have waiters. */
    struct index instances_by_key;
    int32_t *members_per_task;
    int32_t task_count;
    int32_t holders;
    int32_t size;
    struct member members[];
};

/* The pair whose link failed last, and for how many generations in a row. */
struct link_failures {
    uint64_t nodes[2];
    uint64_t generation;
    uint64_t step;
    int32_t count;
};

struct group {
    struct run *run;
    struct list_entry in_run;     /* Keyed groups only. */
    struct list_entry in_forming; /* While it has waiters. */
    struct list_entry in_idle;    /* While a keyed group has neither those nor a generation. */
    name_text key;
    enum role world_of; /* 0 for a keyed group. */
    uint64_t generation_count;
    size_t live_generations;
    struct generation *latest; /* Or NULL. */
    int32_t size;              /* Of the generation that is forming. */
    int32_t arrived_count;     /* Members, some of which may have several waiters. */
    bool has_devices;
    struct link_failures link_failures;
    struct list waiters;
    struct index waiters_by_rank; /* Those that choose theirs. */
};

struct device_link {
    int32_t device;
    int32_t strength;
};

/* What a member says about where it belongs among the others. */
struct member_placement {
    int32_t device;
    int32_t rank; /* -1 unless it chooses. */
    name_text device_type;
    int32_t ring_order[LIMIT_NODE_DEVICES];
    size_t ring_size;
    struct device_link links[LIMIT_NODE_DEVICES];
    size_t link_count;
};

/* A blocked call. */
struct waiter {
    struct run *run;
    struct node *node; /* NULL for an admin's. */
    /* At most one of these says what it waits for. */
    struct group *group;
    struct instance *instance;
    struct barrier *barrier;
    struct entry *entry;
    void (*on_withdrawn)(struct waiter *waiter);
    bool is_parked; /* A spare's, for the world. */
    struct list_entry in_node;
    struct list_entry in_queue;
    struct timer timer;
    int64_t timeout_ms;
    void *caller;

    name_text request_id;
    struct member_placement placement;
    char rank_key[32]; /* Its chosen rank and its address, or empty. */
    uint64_t step;

    const struct member *member;
    struct instance_terms terms;
    bool is_source;
};

/* The nodes of one role. A rank whose node has gone, or never came, is a hole. */
struct rank_table {
    int32_t size;
    int32_t settled;   /* Ranks from here on are a scale-out's. Otherwise it equals the size. */
    int32_t present;   /* Ranks that are no holes, */
    int32_t newcomers; /* and those of them that are not settled. */
    int32_t departing;
    int32_t finished;
    int32_t lowest_hole; /* There is none below it. */
    /* Where the last searches found a node that has finished, and one that is not blocked. */
    int32_t finished_hint;
    int32_t unblocked_hint;
    int32_t capacity;
    struct node **by_rank; /* While forming, holds only those that asked for their rank. */
    struct list spares;
    /* Ranks that were closed since all nodes were last recorded. Each lowered those above it, which
     * spares a loss from rewriting the records of a whole job. */
    int32_t closings[LIMIT_CLOSINGS];
    int32_t closing_count;
    bool has_new_ranks; /* The epoch rises once no hole is left. */
    bool is_changing;
    uint64_t resize_due_id;
    name_text step_id; /* Of the nodes that it forms from, or empty. */
    struct group world;
};

/* A change of size that is under way. */
struct size_change {
    enum run_state kind; /* RUN_SCALING_OUT, RUN_SCALING_IN, RUN_ROLLING_BACK, or 0. */
    bool is_open_ended;  /* A shrunken job's growth: it does not wait for a certain number. */
    bool is_applied;     /* Members have been told to act on it, or have done so. */
    bool has_formed;     /* A world with the newcomers. */
    int64_t timeout_ms;
    int64_t old_workers;
    uint64_t sequence; /* Of the event that started it. */
    struct timer deadline;
};

/* Who is missing from a group or a barrier. Finding out takes a pass over the job, and all of its
 * nodes may time out together. */
struct missing_cache {
    const void *from;
    int64_t found_ms;
    muster_error words;
};

struct run {
    struct scheduler *scheduler;
    struct job *job;
    struct list_entry in_job;
    struct list_entry in_ended;
    struct list_entry in_unformed;
    uint64_t number;     /* Rises with each run of any job. */
    name_text id;        /* What its nodes state. Earlier runs of the job may have had the same. */
    int32_t repeat;      /* 2 for the second with that id, and so on; otherwise 0. */
    name_text unique_id; /* The id, and then "#2" for a repeat. Readers name the run by this. */
    enum run_state state;
    uint64_t epoch;
    bool have_workers_finished;
    bool is_silent;     /* It is being freed, and makes no records. */
    bool is_superseded; /* It ends only so that a new launch can begin. */
    struct job_settings settings;
    int64_t first_workers;
    int64_t first_servers;
    struct size_change change;
    int64_t heartbeat_ms;
    struct cause first_cause;
    struct cause loss; /* The latest that found the job whole. */
    struct cause group_failure;
    int64_t group_failure_ms;

    struct rank_table rank_tables[ROLE_END];
    struct list nodes;
    struct list retired; /* Oldest first. */
    struct list probers;
    struct index nodes_by_id;
    struct index nodes_by_launcher; /* With the retired. */
    uint64_t node_count;
    uint64_t order_count;
    size_t trim_count;    /* The retired are not looked at again until there are more than this. */
    struct buffer listed; /* Pointers to the first so many of `nodes`, for reading by position. */
    struct run_waits *waits; /* For a large run, the last that were found. */
    int64_t slots;           /* Its share of the scheduler's. */

    struct list groups;
    struct list idle_groups; /* Least recently used first. */
    struct list forming;
    struct index groups_by_key;
    uint64_t communicator_count;
    size_t instance_count;
    struct list finishers;

    struct list events;
    uint64_t event_count;

    struct entry_table values;
    struct entry_table routes;
    struct list barriers;
    struct index barriers_by_name;
    uint64_t barrier_count;
    struct missing_cache absence;
    struct list log;
    uint64_t log_count;
    size_t log_bytes;
    struct list admin_waiters;
    struct list admin_receipts;
    size_t kept_bytes; /* Its share of the scheduler's live or ended bytes. */

    int64_t started_ms;
    int64_t ended_ms;
    struct timer deadline;  /* To form, to fill a hole, or once ended to be forgotten. */
    int64_t replacement_ms; /* How long a degraded run was given. */
    struct timer settling;
    int64_t arrived_ms; /* When its latest node came, while it is forming. */
    bool has_settled;   /* Its settle time has passed since then. */
    int64_t suspended_until_ms;
    struct timer pulse;
    int64_t watched_ms;
    int64_t stalled_ms; /* All the time in which the scheduler itself was not listening, */
    int64_t resumed_ms; /* and when the last of it ended. */
};

struct job {
    struct list_entry in_scheduler;
    uint64_t number; /* Rises along that list. */
    name_text name;
    struct list runs;        /* Oldest first; only the last can be live. */
    struct index runs_by_id; /* By their unique ids. */
};

static inline struct run *job_find_run(const struct job *job, const char *unique_id)
{
    return INDEX_FIND(&job->runs_by_id, unique_id, struct run, unique_id);
}

static inline bool run_is_live(const struct run *run)
{
    return run->state != RUN_FINISHED && run->state != RUN_FAILED;
}

static inline bool node_is_gone(const struct node *node)
{
    return node->state == NODE_LOST || node->state == NODE_REMOVED;
}

/* The living or finished node that has the rank, or NULL for a hole. */
static inline struct node *rank_table_holder(const struct rank_table *table, int32_t rank)
{
    struct node *node = table->by_rank[rank];
    return node != NULL && !node_is_gone(node) ? node : NULL;
}
