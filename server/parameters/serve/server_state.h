/* The state that a parameter server's threads share.
 *
 * Each worker's connection has a thread, which moves bytes with no lock held. Whichever thread
 * brings the push that completes a step applies that step. The acceptor's thread starts the
 * connections' threads, and the checkpointer's thread writes checkpoints. The thread that owns the
 * server, in server/role, resumes and suspends it.
 *
 * There are two locks. `disk_mutex` is always taken before `mutex`. */
#pragma once

#include <muster/node.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/base/list.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/shard_set.h"
#include "server/parameters/serve/checkpoints.h"
#include "server/parameters/serve/counters.h"
#include "server/parameters/serve/options.h"
#include "server/parameters/serve/worker_table.h"

/* What this process knows about weights that went back to a checkpoint. */
struct lost_steps {
    bool has_damage;     /* The server skipped a damaged file when it started. */
    uint64_t layout;     /* The layout in which lost steps were last found, or 0. */
    uint64_t first_step; /* The range of those steps, which includes both ends. */
    uint64_t last_step;

    /* The fields below are set when a layout begins. */
    uint64_t furthest_step; /* The highest step of any shard on any server. */
    bool are_all_new;       /* No server had served before. */
};

struct parameter_server {
    struct parameter_server_options options;
    struct memory_budget budget;
    struct parameter_counters counters;
    pthread_t checkpointer;
    bool has_checkpointer;

    /* The owning thread writes the fields from here to `last_server_count`. `node` and `server_id`
     * do not change while the acceptor runs. */
    muster_node *node;
    uint64_t server_id;
    pthread_t acceptor;
    int32_t published_rank;    /* The rank under which its record is published, or -1. */
    bool has_listed_workers;   /* The workers have been listed since this node joined. */
    int32_t last_server_count; /* How many servers had shards when it last served, or 0. */

    /* Guards the checkpoint files, and the fields from here to `unstored_key`. While it is held,
     * only its holder adds or removes a shard or a slice, and the server is neither resumed nor
     * suspended. */
    pthread_mutex_t disk_mutex;
    struct checkpoints checkpoints;
    uint64_t saved_changes; /* The value of `changes` at the last whole checkpoint. */
    /* The value of `changes` when a shard was last sent to another server. */
    uint64_t sent_changes;
    /* A bit for each shard that came from another server and is in no checkpoint. */
    uint64_t unsaved_shards;
    bool has_failed_to_save; /* The last whole checkpoint failed. */
    /* The key that tells the workers of that failure, or empty. */
    struct parameter_key unstored_key;

    /* Guards all fields from here on, and the contents of the shards. */
    pthread_mutex_t mutex;
    pthread_cond_t connection_wakeup; /* Wakes the connections' threads. */
    pthread_cond_t background_wakeup; /* Wakes the checkpointer and the acceptor. */
    struct shard_set shard_set;
    uint64_t changes;       /* Counts changes to the shards, to tell when a checkpoint is needed. */
    uint64_t layout;        /* The current layout's number, or 0 while suspended. */
    struct index_range own; /* The shards that this server serves. */
    int64_t spares_due_ms;  /* When copies of other servers' shards may be freed. */
    bool keeps_spares;      /* The copies must stay, because some server has no disk. */
    uint64_t tickets;       /* The last ticket that was given to a claim. */
    uint64_t updates;       /* The number of the last update in this layout. */
    /* The last update number that was given out, perhaps to rows that are still being stored. */
    uint64_t update_numbers;
    struct lost_steps lost_steps;

    bool is_asynchronous;
    uint64_t staleness;
    int64_t step_timeout_ms;
    int64_t step_opened_ms; /* When the first push came for the step under way, or 0. */
    struct worker_table worker_table;

    atomic_bool has_had_workers;
    bool is_leaving; /* The acceptor and the connections are being stopped. */
    bool is_ending;  /* The checkpointer should return. */
    size_t pairings; /* How many connections are still forming their two-member group. */
    struct list connections;
    struct list ended; /* Connections whose threads have yet to be joined. */
};

#define EACH_OWN_SHARD(each, server)                                                               \
    for (struct shard *const *each##_at = (server)->shard_set.shards + (server)->own.first, *each; \
         each##_at < (server)->shard_set.shards + (server)->own.end && (each = *each##_at, true);  \
         each##_at++)
