/* A node, which is one process that has registered in a run, and the request that it registered
 * with. store/layouts.c lists the fields that outlive a restart. */
#pragma once

#include "common/base/list.h"
#include "common/base/random.h"
#include "common/base/timer_heap.h"
#include "common/pki/certificate.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/types.h"

/* What a node states in Register. Strings may be empty, but not NULL unless their comment says so.
 */
struct registration {
    const struct identity *identity;
    const char *job;
    const char *run_id;
    const char *node_id;
    const char *incarnation;
    int32_t role;
    bool has_rank;
    int32_t rank;
    struct job_settings settings;
    int64_t join_timeout_ms;
    const char *locality;
    const char *address;
    const char *fingerprint;
    const uint8_t *cpu_mask;
    size_t cpu_mask_size;
    int32_t pid;
    const char *version;
    bool can_probe;
    const char *launcher_id;
    const char *restarted_run; /* May be NULL. */
    const char *step_id;       /* May be NULL. */
    bool can_pass_members;
    bool can_take_signals;
    bool has_long_transfers;
    int32_t inbound;

    /* The scheduler fills in the remaining fields. */
    bool is_launched;      /* A launcher that has been placed in this job started the node. */
    bool is_rank_reserved; /* `rank` was promised to that launcher; the node did not ask for it. */
};

/* How other nodes reach and recognise a node. */
struct node_peer_port {
    char address[LIMIT_ADDRESS_BYTES + 1];
    enum inbound inbound;
    char fingerprint[FINGERPRINT_DIGITS + 1];
};

/* The process behind a node, and the launcher that started it. */
struct node_process {
    uint8_t cpu_mask[LIMIT_CPU_MASK_BYTES];
    size_t cpu_mask_size;
    int32_t pid;
    name_text version;
    name_text launcher_id;
    /* The key in the run's `nodes_by_launcher`: the launcher id and the node's number. Empty if
     * the node has no launcher. */
    char launcher_key[LIMIT_NAME_BYTES + 18];
};

/* The optional parts of the protocol that a node supports. */
struct node_features {
    bool can_probe;
    bool can_pass_members;
    bool can_take_signals;
    bool has_long_transfers;
};

/* What liveness/heartbeat_timeout.c needs to judge whether a node is lost. */
struct node_liveness {
    struct timer timer;
    int64_t heard_ms;         /* When the node's latest call came. */
    int64_t heard_stalled_ms; /* The run's `stall.total_ms` at that time. */
    bool was_deferred;        /* The node's loss has been put off once, after a stall. */
    bool is_in_grace;         /* Its event stream closed, and no call has come since. */
    int64_t grace_end_ms;
    /* The node's launcher reports it as stopped, so it cannot be lost before this time. */
    int64_t suspended_until_ms;
    /* A peer has failed to dial the node while it was alive, so a refused probe proves nothing. */
    bool is_hard_to_reach;
    bool may_be_queued; /* At the last check, it may have been waiting for a TLS handshake. */
};

/* Why a node was lost or removed. */
struct node_departure {
    muster_error fate;   /* The error with which the node's later calls are refused. */
    name_text successor; /* The id of the node that took its place, or empty. */
    bool is_evicted;
};

/* What helps to find the cause of a failure. Only `unseen_mismatch` is stored. */
struct node_diagnosis {
    char *failure_message;            /* What the node said when it failed, or NULL. */
    uint64_t aborted_communicator_id; /* The latest of its communicators to be aborted, or 0. */
    struct call_report call;          /* The call that it has waited in longest. */
    name_text call_group;             /* The key of that call's group. */
    uint64_t heartbeats;
    struct cause unseen_mismatch; /* A disagreement in a communicator that it left cleanly. */
};

struct node {
    struct run *run;
    struct list_entry in_run;
    struct list_entry in_probers;
    /* While the node is not a spare, temporary lists may use this entry. */
    struct list_entry in_spares;
    uint64_t number; /* Counts the run's nodes in the order of their arrival. */
    uint64_t order;  /* Rises along the run's list of nodes. */

    name_text id;
    name_text incarnation;        /* Tells this process from others that had the same id. */
    char lease[TOKEN_DIGITS + 1]; /* The secret by which the node's calls name it. */
    struct identity identity;
    name_text locality;
    int64_t join_timeout_ms;
    uint64_t prior_events; /* How many events the run had when the node registered. */

    enum role role;
    enum node_state state;
    int32_t rank; /* -1 while the node has none. A node that has gone keeps its last rank. */
    int32_t requested_rank; /* -1 if it asked for none. */
    bool is_rank_reserved;  /* Its launcher was promised that rank; the node did not ask for it. */
    int32_t closings;  /* How many of the rank table's `closings` have been applied to `rank`. */
    bool is_departing; /* A scale-in that has not been applied yet will remove the node. */
    bool is_retired;   /* The node is in the run's `retired` list, and no rank is kept for it. */

    struct node_peer_port peer;
    struct node_process process;
    struct node_features features;
    struct node_liveness liveness;
    struct node_departure departure;
    struct node_diagnosis diagnosis;

    void *watcher; /* The caller that reads the node's event stream, or NULL. */
    struct list waiters;
    /* The number of the last barrier at which the node timed out. It is not reported as late for
     * that barrier. */
    uint64_t abandoned_barrier;
    struct list memberships;
    size_t member_count; /* Members that point to the node, including those that it released. */
    struct list routes;
    struct list receipts;
};

static inline bool node_is_gone(const struct node *node)
{
    return node->state == NODE_LOST || node->state == NODE_REMOVED;
}
