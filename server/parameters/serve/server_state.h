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
#include "server/parameters/core/budget.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/shard_set.h"
#include "server/parameters/serve/checkpoints.h"
#include "server/parameters/serve/counters.h"
#include "server/parameters/serve/options.h"
#include "server/parameters/serve/worker_table.h"

/* What this process knows of weights that went back. */
struct lost_steps {
    bool has_damage;     /* It left out a damaged file when it started. */
    uint64_t layout;     /* In which it last found that steps were lost, or 0; */
    uint64_t first_step; /* and which. */
    uint64_t last_step;

    /* As of the start of this layout. */
    uint64_t furthest_step; /* Of any shard on any server. */
    bool are_all_new;       /* No server had served before. */
};

struct parameter_server {
    struct parameter_server_options options;
    struct memory_budget budget;
    struct parameter_counters counters;
    pthread_t checkpointer;
    bool has_checkpointer;

    /* The calling thread's. The first two are fixed while the doorman runs. */
    muster_node *node;
    uint64_t server_id;
    pthread_t acceptor;
    int32_t published_rank;    /* Of its sign, or -1. */
    bool has_listed_workers;   /* From this node. */
    int32_t last_server_count; /* How many servers had shards when it last served, or 0. */

    /* Taken before the mutex. While it is held, no shard or slice comes or goes but by its holder,
     * and the server neither begins nor ceases to serve. */
    pthread_mutex_t disk_mutex;
    struct checkpoints checkpoints;
    uint64_t saved_changes;
    uint64_t sent_changes; /* As of the last shard that it sent to another server. */
    uint64_t
        unsaved_shards; /* A bit for each that came from another server and is in no checkpoint. */

    pthread_mutex_t mutex;
    pthread_cond_t connection_wakeup; /* For attendants that wait, */
    pthread_cond_t background_wakeup; /* and for the keeper. */
    struct shard_set shard_set;
    uint64_t changes;
    uint64_t layout; /* 0 while it does not serve. */
    struct index_range own;
    int64_t spares_due_ms; /* When the other shards that it holds may go. */
    bool keeps_spares;     /* They may not, since some server has no disk. */
    uint64_t tickets;
    uint64_t updates;        /* The number of the last in this layout. */
    uint64_t update_numbers; /* That have been given out, also to rows that are being stored. */
    struct lost_steps lost_steps;

    bool is_asynchronous;
    uint64_t staleness;
    int64_t step_timeout_ms;
    int64_t step_opened_ms; /* When the first push came for the step under way, or 0. */
    struct worker_table worker_table;

    atomic_bool has_had_workers;
    bool is_leaving;
    bool is_ending;
    size_t pairings;
    struct list connections;
    struct list ended; /* Attendants whose threads are yet to be joined. */
};

#define EACH_OWN_SHARD(each, server)                                                               \
    for (struct shard *const *each##_at = (server)->shard_set.shards + (server)->own.first, *each; \
         each##_at < (server)->shard_set.shards + (server)->own.end && (each = *each##_at, true);  \
         each##_at++)
