/* Launchers, their attempts and each job's rendezvous. launchers/launch.h explains the protocol. */
#pragma once

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/timer_heap.h"
#include "common/net/address.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

/* What a launcher is told about its place in the job, besides its processes' ranks. */
struct launcher_placement {
    int32_t world_size;
    int32_t group_rank;
    int32_t group_world_size;
    struct address master;
};

struct launcher_process {
    int32_t rank; /* The rank of a spare is at least the world's size. */
    /* The restart count of the latest process of this local rank that has ended, or -1. */
    int32_t ended_restarts;
    uint64_t joined_run; /* The number of the last run that it registered in, or 0. */
};

enum launcher_state {
    LAUNCHER_WAITING, /* It has no ranks yet. */
    LAUNCHER_CURRENT, /* Its processes are in the job's live run, or are expected in the next. */
    LAUNCHER_FORMER,  /* Its run has ended. It becomes current if a process registers again. */
};

/* What a launcher states if it restarts all its processes whenever a process of any launcher
 * fails. */
struct restart_terms {
    bool is_wanted;
    int32_t max_restarts;
    int32_t number;          /* How many attempts the launcher knows to have failed. */
    name_text previous_id;   /* The id of the last attempt that failed. */
    int32_t least_processes; /* The fewest workers to settle on, or 0 if the size is fixed. */
};

enum attempt_state {
    ATTEMPT_RUNNING,
    ATTEMPT_SUCCEEDED,
    ATTEMPT_FAILED,
};

/* The launchers with restart terms that were placed together. An attempt lasts as long as their
 * entries. */
struct attempt {
    struct rendezvous *rendezvous;
    struct list_entry in_rendezvous;
    name_text id;
    enum role role;
    int32_t number;
    int32_t max_restarts;
    uint64_t run_number; /* The last run that one of its processes registered in, or 0. */

    /* The number of its launchers, not counting those that have reported their own exit. */
    int32_t size;
    int32_t present;   /* The number of its launchers whose stream is open. */
    int32_t succeeded; /* The number of present launchers whose processes all succeeded. */
    /* Fails the attempt if a launcher whose stream closed does not reconnect. */
    struct timer absence;
    bool was_deferred; /* `absence` has been postponed once, after a stall. */
    name_text absent_launcher;

    enum attempt_state state;
    struct cause failure;
    bool is_announced; /* The launchers that were waiting have been told the outcome. */
};

struct launcher {
    struct rendezvous *rendezvous;
    struct list_entry in_rendezvous;
    void *caller;
    enum launcher_state state;
    /* Ends the stream of a launcher that has stopped reporting. */
    struct timer silence;
    bool was_deferred; /* `silence` has been postponed once, after a stall. */
    struct list_entry in_suspended;
    char prefix_key[2 * sizeof(name_text)]; /* An index key: its node prefix and its id. */
    char host_key[12];                      /* An index key: `host_number` as text. */

    /* The fields from here to `own_master` are what the launcher stated. A process's node id is
     * "<node_prefix>-<local rank>", and the launcher id that the process registers with is
     * "<id>.<restart count>". */
    name_text id;
    name_text node_prefix;
    struct identity identity;
    enum role role;
    name_text run_id;
    name_text step_id;
    name_text locality;
    struct job_settings stated;
    int64_t join_timeout_ms;
    int32_t host_number; /* -1 if the launcher states none. */
    struct address own_master;

    struct job_settings settings; /* The job's settings, including those that it left unstated. */
    /* When the launcher must have its ranks, on the rendezvous's clock. */
    int64_t deadline_ms;
    struct launcher_placement placement;
    int64_t placed_ms;
    int64_t suspended_until_ms;
    bool is_stopping; /* It has told its processes to stop. */

    bool has_own_ids;    /* Its command registers under ids of its own, so no slots are held. */
    name_text other_job; /* Set if its command has joined another job than the launcher's. */

    struct cause failure; /* Why its run failed. */
    uint64_t failed_run;
    bool knows_of_failure;

    struct restart_terms restart;
    struct attempt *attempt; /* NULL until it is placed, and always if it has no restart terms. */
    bool is_late;            /* It has waited while an attempt ran without it. */
    bool has_succeeded;
    /* The launcher has reported that it is about to exit. */
    bool is_final;
    bool knows_outcome;

    int32_t count;
    struct launcher_process processes[];
};

/* The launchers of one job. */
struct rendezvous {
    struct scheduler *scheduler;
    struct list_entry in_scheduler;
    name_text job;
    struct list launchers; /* In the order of arrival. */
    struct index launchers_by_prefix;
    struct list suspended; /* The launchers whose last report had a stopped process. */
    /* The launcher that was last found to hold a slot, or NULL. */
    const struct launcher *held_hint;
    size_t waiting_count;
    struct list attempts;
    /* A current launcher has gone. Unless a run exists, the others are then the remains of an
     * earlier launch, and launchers that come now belong to a new one. */
    bool is_incomplete;

    struct timer review;
    int64_t reviewed_ms;
    int64_t clock_ms; /* Stands still while the job is suspended. */
    int64_t clock_read_ms;
    int64_t arrived_ms; /* When a launcher or a node last came, on `clock_ms`. */
    int64_t described_ms;
};
