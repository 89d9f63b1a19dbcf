/* A seeded simulation of the scheduler's state machine and its records. Nodes crash, an operator
 * scales the job, and the network delays, repeats and drops messages. Each seed runs first with
 * those faults (the storm) and then without (the calm), in which the job must recover. */
#pragma once

#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/store/store.h"

enum {
    ACTORS = 7, /* The last actor is a server, if the job has any. */
    START_MS = 1000000,
    NODE_TIMEOUT_MS = 600,
    JOIN_TIMEOUT_MS = 2500,
    WAIT_MS = 700, /* The timeout of every blocked call. */
    MOST_MESSAGES = 512,
    MOST_CALLS = 1024
};

enum verb {
    VERB_NONE,
    VERB_REGISTER,
    VERB_HEARTBEAT,
    VERB_WATCH,
    VERB_WORLD,
    VERB_GROUP,
    VERB_LEAVE_GROUP,
    VERB_INSTANCE,
    VERB_REPORT_DONE,
    VERB_BREAK_LINK,
    VERB_BARRIER,
    VERB_ADD,
    VERB_SET,
    VERB_WAIT,
    VERB_ROUTE,
    VERB_LOG,
    VERB_EVENT,
    VERB_ABORT,
    VERB_LEAVE,
    VERB_FINISH,
    VERB_END
};

struct message {
    int64_t due_ms;
    int actor;
    uint32_t incarnation;
    enum verb verb;
    uint32_t id;
    /* A random number that decides the request's details. */
    uint32_t choice;
    uint64_t number; /* A step, a sequence or a communicator. */
    char lease[TOKEN_DIGITS + 1];
};

/* The scheduler's answer to a call. It is sent only after the next commit. */
struct answer {
    struct message request;
    muster_error error;
    uint64_t run;
    uint64_t node;
    uint64_t epoch;
    int64_t number; /* A sum, a communicator, a sequence, or a world that is due to be resized. */
    int32_t rank;
    uint64_t step;
    uint64_t digest; /* A hash of an event, or of a generation's key and members. */
    bool is_event;
    bool is_world_failed;
    bool have_workers_finished;
    char lease[TOKEN_DIGITS + 1];
};

/* A request that the scheduler has received. */
struct call {
    struct message request;
    bool is_open;
    int64_t since_ms;
    struct waiter *waiter;
    struct node *watching;
};

/* A node's process, which behaves much as the library does. */
struct actor {
    bool is_running;
    bool is_cut_off;
    uint32_t incarnation;
    char lease[TOKEN_DIGITS + 1];
    uint64_t run;
    uint64_t seen_sequence;
    bool is_watching;
    int64_t heartbeat_ms;
    int64_t act_ms;
    struct message pending;
    uint32_t request_count;
    uint32_t world_id;
    uint64_t communicator_id; /* The communicator of its world, or 0. */
    uint64_t step;
    bool must_report;
    bool must_form;
    bool must_finish;
};

struct sim {
    uint64_t seed;
    uint64_t random;
    bool is_verbose;
    bool is_calm;          /* The faults have stopped. */
    uint32_t death_chance; /* Per thousand, for each actor and tick. */
    int64_t now_ms;
    struct job_settings settings;
    enum role main_role; /* The workers, or in a job without any, the servers. */

    struct store *store;
    struct scheduler *scheduler; /* NULL while it is down. */
    bool has_staged;
    struct call calls[MOST_CALLS];
    size_t call_count;
    struct answer answers[MOST_CALLS];
    size_t answer_count;
    struct message messages[MOST_MESSAGES];
    size_t message_count;
    struct actor actors[ACTORS];
    struct acknowledged *acknowledged;
    uint64_t *states_seen; /* How often each run state was entered, over all seeds. */
};

uint32_t sim_random(struct sim *sim, uint32_t bound);
bool sim_chance(struct sim *sim, uint32_t per_mille);
PRINTF_LIKE(2) void sim_trace(const struct sim *sim, const char *format, ...);
_Noreturn void sim_fail(const struct sim *sim, const char *condition, const char *file, int line);
#define EXPECT(sim, condition)                                                                     \
    ((condition) ? (void)0 : sim_fail(sim, #condition, __FILE__, __LINE__))
