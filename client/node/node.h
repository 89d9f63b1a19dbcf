/* A node's insides. */
#pragma once

#include <muster/node.h>
#include <pthread.h>

#include "client/node/attachment.h"
#include "client/node/change_window.h"
#include "client/node/control.h"
#include "client/node/event_queue.h"
#include "client/node/path_cache.h"
#include "client/node/retry_queue.h"
#include "client/process/cores.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/base/stopwatch.h"
#include "common/config/settings.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"
#include "common/tensor/kernel.h"

enum {
    INTERRUPT_POLL_MS = 100,
    ANSWER_SLACK_MS = 1000 /* Beyond a wait that the scheduler keeps, so that its words arrive. */
};

struct muster_node {
    /* Fixed once the node has joined. */
    struct settings settings;
    int (*interrupted)(void *context);
    void *interrupted_context;
    uint32_t fork_count;
    const struct kernel_set *kernels;
    uint32_t quota_cores;
    char id[LIMIT_NAME_BYTES + 1];
    char job[LIMIT_NAME_BYTES + 1];
    char locality[LIMIT_NAME_BYTES + 1];
    char lease[LIMIT_NAME_BYTES + 1];
    int32_t on_failure;
    int32_t transport;
    Muster__V1__Inbound inbound;
    int64_t heartbeat_ms;
    int64_t node_timeout_ms;
    struct credentials *credentials; /* As they were at first. */
    SSL_CTX *peer_tls;
    char fingerprint[FINGERPRINT_DIGITS + 1];
    struct event_queue *events;
    struct control *control; /* NULL without a scheduler. */

    /* The control thread's. All are NULL once the node is freed. */
    struct rpc_channel *channel;
    struct session *session;
    struct retry_queue *retries;
    struct peer_port *port;
    struct list meshes;
    struct list drains;
    struct path_cache paths;
    bool is_hard_to_reach;
    uint64_t rank_epoch; /* When `rank` was true. */

    /* Any thread's, under the mutex. See node_clock_ms. */
    pthread_mutex_t clock_mutex;
    int64_t clock_ms;
    int64_t clock_read_ms;
    int64_t clock_period_ms; /* How often the heartbeats read it; 0 before they begin. */

    struct change_window changes;

    struct attachment attachment;

    /* Any thread's. `failure` and `removal` are written once, before their flags are raised. */
    atomic_int references; /* The owner, and each mesh. */
    atomic_uint_fast64_t request_count;
    atomic_uint_fast64_t own_event_count; /* Without a scheduler. */
    atomic_uint_fast64_t step;
    atomic_bool has_set_step; /* The program has, since the others were last told. */
    _Atomic int32_t rank;
    atomic_bool is_placed; /* It has had a rank, or has been removed. */
    atomic_bool is_spare;
    atomic_bool is_scheduler_lost;
    atomic_bool is_job_suspended; /* Some node of the job is stopped, so timeouts are held. */
    atomic_bool wants_to_leave;
    atomic_bool has_announced_leave; /* A commit has told the others that it leaves. */
    atomic_bool has_seen_end;
    atomic_bool is_closing;
    atomic_bool has_heard_of_removal; /* It should go at the end of its step. */
    atomic_bool is_removed;
    muster_error removal;
    atomic_bool is_drained;
    atomic_bool has_finished;
    atomic_bool
        is_oversubscribed; /* Some group has shown more ranks on this host than it has cores. */
    atomic_bool has_failed;
    muster_error failure;
    char failure_node_id[LIMIT_NAME_BYTES + 1];
    bool failure_ends_meshes;
};

/* node.c */
void node_release(muster_node *node);
muster_status node_check_fork(const muster_node *node, muster_error *error);
muster_status node_check_handle(const muster_node *node, muster_error *error);
muster_status node_check_interrupt(const muster_node *node, muster_error *error);
int64_t node_scheduler_deadline_ms(const muster_node *node);

/* Gives up the node's rank. It always fails: with MUSTER_REASON_REMOVED, if that worked. */
muster_status node_leave(muster_node *node, muster_error *error);

/* On the control thread. A rank from an earlier epoch than the last is stale. */
void node_take_rank(muster_node *node, int32_t rank, uint64_t epoch);

/* clock.c. A clock that stands still while this process or its job is suspended, for a timeout that
 * spans several waits. The heartbeats keep it going, so it may count up to one of their periods of
 * each suspension. A single wait has a stopwatch of its own, which is more exact. */
int64_t node_clock_ms(muster_node *node);
void node_clock_init(muster_node *node);
void node_clock_set_period(muster_node *node, int64_t period_ms);

/* Reads a stopwatch that is held while the job is suspended. */
int64_t node_stopwatch_ms(const muster_node *node, struct stopwatch *watch);

/* join.c: everything from the settings to a rank. */
muster_status node_join_scheduler(muster_node *node, muster_error *error);

/* exchange.c. These block the calling thread, and end early if the node fails, is interrupted,
 * or has lost its scheduler. A deadline moves on by any time in which the job is suspended.
 * node_await returns MUSTER_OK at the deadline too. */
muster_status node_await(muster_node *node, const atomic_bool *flag, int64_t deadline_ms,
                         muster_error *error);

/* One RPC, repeated for as long as the scheduler is unavailable. The response lives in the arena.
 * Without a method it only waits for a connection. */
muster_status node_call(muster_node *node, const struct rpc_method *method,
                        const ProtobufCMessage *request, int64_t deadline_ms, struct arena *arena,
                        const void **response, muster_error *error);

/* The same, but it gives MUSTER_ABORTED soon after `unless` is set. That may be NULL. */
muster_status node_call_unless(muster_node *node, const atomic_bool *unless,
                               const struct rpc_method *method, const ProtobufCMessage *request,
                               int64_t deadline_ms, struct arena *arena, const void **response,
                               muster_error *error);

/* On the control thread: one attempt, whose outcome nobody needs. */
void node_send_once(muster_node *node, const struct rpc_method *method,
                    const ProtobufCMessage *request);
