/* The parameter server's insides.
 *
 * Each worker's link has a thread, its attendant, which moves bytes with no lock held. Whichever
 * brings the push that completes a step applies that step. The doorman's thread starts attendants,
 * and the keeper's writes checkpoints. */
#pragma once

#include "client/pairing/pairing.h"
#include "common/base/thread.h"
#include "server/parameters/serve/checkpoints.h"
#include "server/parameters/serve/parameter_server.h"

#define KIND(name) MUSTER__V1__PARAMETER_REQUEST__KIND__KIND_##name

/* One row's gradient, from one push. */
struct row_gradient {
    struct slice *slice;
    size_t row;
    const float *values;
    struct row_gradient *next; /* For the same row, while a step is being applied. */
};

/* An item of a request, once it has been checked. */
struct request_target {
    struct slice *slices[SHARDS]; /* Only those of the server's own shards are set. */
    const struct table_definition *definition;
    const uint64_t *ids;
    size_t id_count;
    float *values;
    size_t count;
    double learning_rate;
    size_t rows; /* One for each id; of a dense tensor, one for each shard from this one on. */
    size_t first_shard;
};

static inline struct slice *target_slice(const struct request_target *target, size_t row)
{
    return target
        ->slices[target->id_count > 0 ? shard_of_row(target->ids[row]) : target->first_shard + row];
}

static inline uint64_t target_id(const struct request_target *target, size_t row)
{
    return target->id_count > 0 ? target->ids[row] : 0;
}

enum push_state {
    PUSH_NONE,     /* Or it was withdrawn. */
    PUSH_PREPARED, /* It has passed every check, and its worker has yet to commit it. */
    PUSH_WAITING,
    PUSH_DONE
};

struct push {
    enum push_state state;
    uint64_t step;
    int64_t arrived_ms;
    size_t gradient_count;
    struct budget_block gradients;

    /* For overflow.c. */
    struct update_bounds bounds[MUSTER_OPTIMIZER_FTRL + 1]; /* By the kind of optimiser. */
    bool is_risky; /* Bounds did not show that it keeps everything finite. */
};

struct worker_connection {
    struct parameter_server *server;
    pthread_t thread;
    struct parameter_key connect_request;

    /* Under the server's mutex. Other threads read the rest only while the push is prepared or
     * waiting. */
    struct list_entry in_server;
    muster_comm *pair;
    struct worker_entry *worker; /* From its hello, until another link of that node says hello. */
    uint64_t session;
    char claim[LIMIT_TENSOR_NAME_BYTES + 1];
    struct push push;

    const char *node_id;
    bool is_push_open; /* As of the last reply. */
    const Muster__V1__ParameterRequest *request;
    Muster__V1__ParameterReply reply;
    struct shard_revision revisions[SHARDS]; /* The reply's. */
    struct budget_block payload;             /* The request's, and after it the reply's. */
    size_t payload_bytes;
    size_t reply_bytes;
    uint32_t peak; /* The largest magnitude among its values. */
    size_t target_count;
    struct budget_block targets;
};

struct worker_entry {
    char node_id[LIMIT_NAME_BYTES + 1];
    bool has_said_hello; /* Until then, its clock is only where it would begin. */
    bool has_pushed;
    bool is_expected;    /* Steps wait for it. */
    uint64_t clock;      /* Asynchronously, the step of its last push. */
    int64_t released_ms; /* And when that was let go on. */
    struct worker_connection *connection;
};

/* In the order of their ids, which is also the order of every sum. */
struct worker_table {
    size_t count;
    struct worker_entry *workers[LIMIT_PARAMETER_WORKERS];
};

/* For the metrics, which must not wait for a step. */
struct parameter_counters {
    atomic_uint_fast64_t step;
    atomic_uint_fast64_t shards;
    atomic_uint_fast64_t workers;
    atomic_uint_fast64_t waiting;
    atomic_uint_fast64_t pushes;
    atomic_uint_fast64_t uncounted_pushes;
    atomic_uint_fast64_t refusals;
    atomic_uint_fast64_t laggards;
    atomic_uint_fast64_t lost_steps;
    atomic_uint_fast64_t received_bytes;
    atomic_uint_fast64_t sent_bytes;
    atomic_uint_fast64_t moved_shards;
    atomic_uint_fast64_t checkpoints;
    atomic_uint_fast64_t failed_checkpoints;
};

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

/* door.c */
muster_status acceptor_start(struct parameter_server *server, muster_node *node,
                             muster_error *error);
void acceptor_stop(struct parameter_server *server);

/* attendant.c: a thread's whole life. It ends in the list of the ended. */
void *worker_connection_run(void *context);

/* keeper.c */
void *checkpointer_run(void *context);

/* With the disk held: a whole checkpoint, if there is a directory and anything has changed. */
muster_status checkpointer_save(struct parameter_server *server, muster_error *error);

/* The same with no lock held. It logs a failure. */
void checkpointer_save_or_log(struct parameter_server *server);

/* With the disk held. Must succeed before an addition is written. */
muster_status checkpointer_prepare_addition(struct parameter_server *server, muster_error *error);

/* roster.c: with no lock held. Asks the scheduler who is still at work, and expects no others. With
 * `is_first_time`, it expects all of those. */
muster_status expected_workers_refresh(struct parameter_server *server, bool is_first_time,
                                       muster_error *error);

/* The rest need the mutex, but for declarations_fill and rows_set. */

/* Finds or adds. NULL if there is no room. */
struct worker_entry *worker_table_find_or_add(struct worker_table *worker_table,
                                              const char *node_id);

/* Forgets those that are neither expected nor linked. */
void worker_table_prune(struct parameter_server *server);

/* requests.c */
muster_status request_check_layout(const struct worker_connection *connection, muster_error *error);
muster_status requests_hello(struct worker_connection *connection, muster_error *error);
muster_status requests_read(struct worker_connection *connection, muster_error *error);

/* Checks the items and the payload, into the attendant's targets. */
muster_status request_find_targets(struct worker_connection *connection, muster_error *error);

/* declarations.c */
muster_status declarations_probe(struct worker_connection *connection, muster_error *error);
muster_status declarations_claim(struct worker_connection *connection, muster_error *error);
muster_status declarations_fill(struct worker_connection *connection, muster_error *error);

/* rows.c */
muster_status rows_set(struct worker_connection *connection, muster_error *error);

/* push.c. Once a push has been prepared, applying it needs no memory. */
muster_status push_prepare(struct worker_connection *connection, muster_error *error);

/* Removes the rows that preparing made. The mutex must have been held since. */
void push_unprepare(const struct worker_connection *connection);

/* Applies their mean to the shards whose bits are set. */
void push_apply(struct worker_connection *const *pushers, size_t count, uint64_t shards);

/* Works that out on copies, and fails if it would make a weight or a moment infinite or NaN. */
muster_status push_try(struct worker_connection *const *pushers, size_t count, uint64_t shards,
                       muster_error *error);

/* overflow.c. Refuses a push that could overflow in any update that it may become part of. */
muster_status overflow_check_push(struct worker_connection *connection, muster_error *error);

/* For an update that is about to be applied. */
bool overflow_would_occur(struct worker_connection *const *pushers, size_t count, uint64_t shards);

/* losses.c. Gives the shards a new revision, after a change that is on no disk yet. */
void lost_steps_count_update(struct parameter_server *server);

/* The revision that the shard gets from the update of that number, which sets rows. */
struct shard_revision lost_steps_revision_of_rows(const struct parameter_server *server,
                                                  const struct shard *shard, uint64_t number);

/* Gives the shards those revisions; or later ones, if another update has come between. */
void lost_steps_count_rows(struct parameter_server *server, uint64_t number);

/* Moves the shards that are behind that step up to it, and notes what they missed. */
void lost_steps_skip_to(struct parameter_server *server, uint64_t step);

/* The same for one handle's asynchronous pushes. */
void lost_steps_skip_pushes(struct parameter_server *server, struct push_range pushes);

/* Compares the shards with what a worker that says hello has seen of them. */
void lost_steps_check_hello(struct worker_connection *connection);

/* Completes any reply. */
void lost_steps_add_to_reply(struct worker_connection *connection);

/* steps.c */
muster_status steps_push(struct worker_connection *connection, muster_error *error);
muster_status steps_await(struct worker_connection *connection, muster_error *error);

/* Applies and releases whatever can be now. Call it after any change to the roster. */
void steps_review(struct parameter_server *server);

/* Has every push that is waiting sent again. */
void steps_withdraw_all(struct parameter_server *server);

/* Takes in how far a worker that says hello has come, and tells it where to go on. */
void steps_handle_hello(struct worker_connection *connection);

/* A bit for each of the server's shards that the attendant's push has yet to change. */
uint64_t progress_shards_due(const struct worker_connection *connection);

/* Whether any of the server's shards has counted the worker's push for that step. */
bool progress_has_counted(const struct worker_connection *connection, uint64_t step);

/* Over the server's own shards: the least, and the most. */
struct index_range progress_step_range(const struct parameter_server *server);
