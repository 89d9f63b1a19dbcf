/* The parameter server's insides.
 *
 * Each worker's link has a thread, its attendant, which moves bytes with no lock held. Whichever
 * brings the push that completes a step applies that step. The doorman's thread starts attendants,
 * and the keeper's writes checkpoints. */
#pragma once

#include "common/base/thread.h"
#include "proto/parameter_wire.h"
#include "server/parameters/checkpoints.h"
#include "server/parameters/parameter_server.h"

#define KIND(name) MUSTER__V1__PARAMETER_REQUEST__KIND__KIND_##name

/* One row's gradient, from one push. */
struct term {
    struct slice *slice;
    size_t row;
    const float *values;
    struct term *next; /* For the same row, while a step is being applied. */
};

/* An item of a request, once it has been checked. */
struct target {
    struct slice *slices[SHARDS]; /* Only those of the server's own shards are set. */
    const struct definition *definition;
    const uint64_t *ids;
    size_t id_count;
    float *values;
    size_t count;
    double learning_rate;
    size_t rows; /* One for each id; of a dense tensor, one for each shard from this one on. */
    size_t first_shard;
};

static inline struct slice *target_slice(const struct target *target, size_t row)
{
    return target
        ->slices[target->id_count > 0 ? shard_of_row(target->ids[row]) : target->first_shard + row];
}

static inline uint64_t target_id(const struct target *target, size_t row)
{
    return target->id_count > 0 ? target->ids[row] : 0;
}

enum push_state {
    PUSH_NONE, /* Or it was withdrawn. */
    PUSH_WAITING,
    PUSH_DONE
};

struct push {
    enum push_state state;
    uint64_t step;
    int64_t arrived_ms;
    size_t term_count;
    struct block terms;
};

struct attendant {
    struct parameter_server *server;
    pthread_t thread;
    struct parameter_key knock;

    /* Under the server's mutex. Other threads read the rest only while the push is waiting. */
    struct list_entry in_server;
    muster_comm *pair;
    struct worker *worker; /* From its hello, until another link of that node says hello. */
    uint64_t session;
    char claim[LIMIT_TENSOR_NAME_BYTES + 1];
    struct push push;

    const char *node_id;
    bool is_push_open; /* As of the last reply. */
    const Muster__V1__ParameterRequest *request;
    Muster__V1__ParameterReply reply;
    struct block payload; /* The request's, and after it the reply's. */
    size_t payload_bytes;
    size_t reply_bytes;
    bool has_flaw; /* Some value in it is not finite. */
    size_t target_count;
    struct block targets;
};

struct worker {
    char node_id[LIMIT_NAME_BYTES + 1];
    bool has_greeted;    /* Until then, its clock is only where it would begin. */
    bool is_expected;    /* Steps wait for it. */
    uint64_t clock;      /* Asynchronously, the step of its last push. */
    int64_t released_ms; /* And when that was let go on. */
    struct attendant *attendant;
};

/* In the order of their ids, which is also the order of every sum. */
struct roster {
    size_t count;
    struct worker *workers[LIMIT_PARAMETER_WORKERS];
};

/* For the metrics, which must not wait for a step. */
struct tallies {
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

struct parameter_server {
    struct parameter_server_options options;
    struct budget budget;
    struct tallies tallies;
    pthread_t keeper;
    bool has_keeper;

    /* The calling thread's. The first two are fixed while the doorman runs. */
    muster_node *node;
    uint64_t door;
    pthread_t doorman;
    int32_t posted_rank; /* Of its sign, or -1. */
    bool has_roster;     /* From this node. */
    bool has_served;

    /* Taken before the mutex. While it is held, no shard or slice comes or goes but by its holder,
     * and the server neither begins nor ceases to serve. */
    pthread_mutex_t disk;
    struct checkpoints checkpoints;
    uint64_t saved_changes;

    pthread_mutex_t mutex;
    pthread_cond_t has_news;  /* For attendants that wait, */
    pthread_cond_t has_chore; /* and for the keeper. */
    struct holdings holdings;
    uint64_t changes;
    uint64_t layout; /* 0 while it does not serve. */
    struct stretch own;
    int64_t spares_due_ms; /* When the other shards that it holds may go. */
    uint64_t tickets;
    uint64_t first_lost_step;
    uint64_t last_lost_step;

    bool is_asynchronous;
    uint64_t staleness;
    int64_t step_timeout_ms;
    int64_t step_opened_ms; /* When the first push came for the step under way, or 0. */
    struct roster roster;

    bool is_leaving;
    bool is_ending;
    size_t pairings;
    struct list attendants;
    struct list ended; /* Attendants whose threads are yet to be joined. */
};

#define EACH_OWN_SHARD(each, server)                                                               \
    for (struct shard *const *each##_at = (server)->holdings.shards + (server)->own.first, *each;  \
         each##_at < (server)->holdings.shards + (server)->own.end && (each = *each##_at, true);   \
         each##_at++)

/* door.c */
muster_status door_open(struct parameter_server *server, muster_node *node, muster_error *error);
void door_close(struct parameter_server *server);

/* attendant.c: a thread's whole life. It ends in the list of the ended. */
void *attendant_run(void *context);

/* keeper.c */
void *keeper_run(void *context);

/* With the disk held: a whole checkpoint, if there is a directory and anything has changed. */
muster_status keeper_save(struct parameter_server *server, muster_error *error);

/* roster.c: with no lock held. Asks the scheduler who is still at work, and expects no others. With
 * `is_founding`, it expects all of those. */
muster_status roster_review(struct parameter_server *server, bool is_founding, muster_error *error);

/* The rest need the mutex, but for declarations_fill. */

/* Finds or adds. NULL if there is no room. */
struct worker *roster_enrol(struct roster *roster, const char *node_id);

/* Forgets those that are neither expected nor linked. */
void roster_tidy(struct parameter_server *server);

/* requests.c */
muster_status requests_check_layout(const struct attendant *attendant, muster_error *error);
muster_status requests_hello(struct attendant *attendant, muster_error *error);
muster_status requests_read(struct attendant *attendant, muster_error *error);
muster_status requests_set_rows(struct attendant *attendant, muster_error *error);

/* Checks the items and the payload, into the attendant's targets. */
muster_status requests_find_targets(struct attendant *attendant, muster_error *error);

/* declarations.c */
muster_status declarations_probe(struct attendant *attendant, muster_error *error);
muster_status declarations_claim(struct attendant *attendant, muster_error *error);
muster_status declarations_fill(struct attendant *attendant, muster_error *error);

/* push.c. Once a push has been prepared, applying it cannot fail. */
muster_status push_prepare(struct attendant *attendant, muster_error *error);

/* Applies their mean to the shards whose bits are set. */
void push_apply(struct attendant *const *pushers, size_t count, uint64_t shards);

/* steps.c */
muster_status steps_push(struct attendant *attendant, muster_error *error);
muster_status steps_await(struct attendant *attendant, muster_error *error);

/* Applies and releases whatever can be now. Call it after any change to the roster. */
void steps_review(struct parameter_server *server);

/* Has every push that is waiting sent again. */
void steps_withdraw_all(struct parameter_server *server);

/* Takes in how far a worker that says hello has come, and tells it where to go on. */
void steps_greet(struct attendant *attendant);

/* Over the server's own shards: the least, and the most. */
struct stretch steps_of_shards(const struct parameter_server *server);
