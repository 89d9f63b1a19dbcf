/* The data of a node, divided by the thread that owns it. Only client/node, client/mesh and the
 * communicators look inside; other code goes through attachment.h and service_call.h. */
#pragma once

#include <muster/node.h>

#include <pthread.h>
#include <stdatomic.h>

#include "client/node/control.h"
#include "client/node/event_queue.h"
#include "client/node/path_cache.h"
#include "client/node/retry_queue.h"
#include "common/base/list.h"
#include "common/config/settings.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"
#include "common/tensor/kernel.h"

enum {
    /* How often a blocked thread asks the program's `interrupted` callback. */
    INTERRUPT_POLL_MS = 100,
    /* Added to a timeout that the scheduler enforces, so that the scheduler's more informative
     * error arrives before our own timeout. */
    ANSWER_SLACK_MS = 1000
};

/* How a node opens and closes the port on which it accepts links. The port belongs to client/mesh,
 * which passes these to node_open. Both run on the control thread. */
struct peer_port_ops {
    /* Takes the listening socket, even when it fails. Returns false if memory ran out. */
    bool (*open)(muster_node *node, int listener);
    /* Closes the port, if it was opened, and the sockets that are still draining. */
    void (*close)(muster_node *node);
};

/* What only the control thread may touch. The pointers are NULL once the program has freed the
 * node. */
struct node_loop_state {
    struct rpc_channel *channel;
    struct session *session;
    struct retry_queue *retries;
    struct peer_port *port;
    /* One struct group_observer for each group of which the node is a member. */
    struct list observers;
    /* The sockets of closed links that still have bytes to send. */
    struct list drains;
    struct path_cache paths;
    /* How many connections the node's links have, or are opening, beyond their first. */
    uint32_t stripe_count;
    struct pool_sizer *pool_sizer;
    /* The most members that any of the node's groups has had on this host, and how many cores those
     * members could use between them. */
    uint32_t most_local_members;
    uint32_t their_cores;
    /* Some peer could not dial this node. Heartbeats tell the scheduler. */
    bool is_hard_to_reach;
    /* The job's epoch in which the node was given its current rank. */
    uint64_t rank_epoch;
};

/* The state of node_clock_ms. Any thread may use it, under the mutex. */
struct node_clock {
    pthread_mutex_t mutex;
    int64_t now_ms;
    /* The system's monotonic time when `now_ms` was last brought up to date. */
    int64_t read_ms;
    /* How often the heartbeats read the clock, or 0 before they begin. */
    int64_t period_ms;
};

/* The state of change_window.h. Any thread may use it, under the mutex. */
struct change_window {
    pthread_mutex_t mutex;
    /* How many changes have been started. */
    uint64_t count;
    /* The tickets of unfinished changes, oldest first. */
    struct list running;
    /* The tickets of changes that may not start yet, oldest first. */
    struct list waiting;
};

/* The state of attachment.h. */
struct attachment {
    atomic_bool is_taken;
    /* Held during the handle's calls, and while `before_finish` runs. */
    pthread_mutex_t mutex;
    void (*before_finish)(void *context);
    void *context;
};

/* What any thread may read without a lock. A field that is not atomic is written once, before the
 * flag above it is set. */
struct node_shared_state {
    /* The program holds one reference, and so do each mesh and the attachment. */
    atomic_int references;
    /* The source of request ids, by which the scheduler recognises a retry. */
    atomic_uint_fast64_t request_count;
    /* Numbers the events that a node without a scheduler sends to itself. */
    atomic_uint_fast64_t own_event_count;
    /* The training step that this node's state is at. */
    atomic_uint_fast64_t step;
    /* The program has set `step` since the other members were last told of it. */
    atomic_bool has_set_step;
    _Atomic int32_t rank;
    /* Joining is over: the node has been given a rank, or has been removed. */
    atomic_bool is_placed;
    atomic_bool is_spare;
    atomic_bool is_scheduler_lost;
    /* Some node of the job is stopped, so timeouts do not run. */
    atomic_bool is_job_suspended;
    /* The program has called muster_node_request_leave. */
    atomic_bool wants_to_leave;
    /* A commit has told the other members that this node leaves. */
    atomic_bool has_announced_leave;
    /* The job's last event, which says that it finished or failed, has arrived. */
    atomic_bool has_seen_end;
    /* muster_node_free has begun, which ends the waits of an event callback. */
    atomic_bool is_closing;
    /* The scheduler wants the node to leave at the end of its step. */
    atomic_bool has_heard_of_removal;
    /* The node is no longer part of the job, for the reason in `removal`. */
    atomic_bool is_removed;
    muster_error removal;
    /* No closed link has bytes left to send. */
    atomic_bool is_drained;
    atomic_bool has_finished;
    /* Some group has more ranks on this host than they have cores. */
    atomic_bool is_oversubscribed;
    /* The node has failed, for the reason in `failure`. */
    atomic_bool has_failed;
    muster_error failure;
    /* The node that caused the failure, or "". */
    char failure_node_id[LIMIT_NAME_BYTES + 1];
    /* Whether the failure ends the node's communicators too. */
    bool failure_ends_meshes;
};

/* The fields before `loop` do not change once the node has joined, so any thread may read them. */
struct muster_node {
    struct settings settings;
    int (*interrupted)(void *context);
    void *interrupted_context;
    /* descriptor_fork_count when the node was made. A forked child sees another number. */
    uint32_t fork_count;
    const struct kernel_set *kernels;
    /* The whole cores that the cgroup's quota allows. */
    uint32_t quota_cores;
    char id[LIMIT_NAME_BYTES + 1];
    char job[LIMIT_NAME_BYTES + 1];
    char locality[LIMIT_NAME_BYTES + 1];
    /* The secret that names this node in every request to the scheduler. */
    char lease[LIMIT_NAME_BYTES + 1];
    int32_t on_failure;
    int32_t transport;
    Muster__V1__Inbound inbound;
    int64_t heartbeat_ms;
    int64_t node_timeout_ms;
    /* The certificates that the node joined with. The channel follows later changes of their files.
     */
    struct credentials *credentials;
    /* The key that the node makes for its links, which peers pin by `fingerprint`. */
    SSL_CTX *peer_tls;
    char fingerprint[FINGERPRINT_DIGITS + 1];
    const struct peer_port_ops *port_ops;
    struct event_queue *events;
    /* The threads that help all of the node's striped links. */
    struct thread_pool *stripe_pool;
    /* The control thread, or NULL for a node that runs without a scheduler. */
    struct control *control;

    struct node_loop_state loop;
    struct node_clock clock;
    struct change_window changes;
    struct attachment attachment;
    struct node_shared_state shared;
};
