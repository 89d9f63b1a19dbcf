/* A node's insides. */
#pragma once

#include <muster/node.h>

#include "client/node/control.h"
#include "client/node/cores.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/config/settings.h"
#include "common/rpc/channel.h"
#include "common/tensor/kernel.h"
#include "proto/methods.h"

enum {
    INTERRUPT_POLL_MS = 100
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
    int32_t rank;
    int32_t transport;
    int64_t heartbeat_ms;
    SSL_CTX *tls;
    SSL_CTX *peer_tls;
    char fingerprint[FINGERPRINT_DIGITS + 1];
    struct control *control; /* NULL without a scheduler. */

    /* The control thread's. All are NULL once the node is freed. */
    struct rpc_channel *channel;
    struct session *session;
    struct port *port;
    struct list meshes;
    struct list drains;

    /* Any thread's. `failure` is written once, before has_failed is raised. */
    atomic_int holders; /* The owner, and each mesh. */
    atomic_uint_fast64_t request_count;
    atomic_bool is_ranked;
    atomic_bool is_drained;
    atomic_bool has_finished;
    atomic_bool is_crowded; /* Some group has shown more ranks on this host than it has cores. */
    atomic_bool has_failed;
    muster_error failure;
    char failure_node_id[LIMIT_NAME_BYTES + 1];
    bool failure_ends_meshes;
};

/* node.c */
void node_release(muster_node *node);
muster_status node_check_fork(const muster_node *node, muster_error *error);
muster_status node_check_interrupt(const muster_node *node, muster_error *error);

/* join.c: everything from the settings to a rank. */
muster_status node_join_scheduler(muster_node *node, muster_error *error);

/* exchange.c. These block the calling thread, and end early if the node fails or is interrupted.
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
void node_tell(muster_node *node, const struct rpc_method *method, const ProtobufCMessage *request);
