/* A mesh: one generation of a group, as its member sees it. The control thread opens its links and
 * decides when it has failed; a communicator's thread uses it through these calls. */
#pragma once

#include <muster/comm.h>

#include "client/link/handshake.h"
#include "client/node/node.h"
#include "common/base/buffer.h"
#include "common/net/backoff.h"
#include "common/tensor/arguments.h"

/* A member has up to three links to another. For collectives the lower rank dials. Tagged messages
 * have one each way, which the sender dials, so that sending need not wait for a receive. */
enum lane {
    LANE_COLLECTIVES,
    LANE_OUTGOING,
    LANE_INCOMING,
    LANE_COUNT
};

/* The two threads that may be using a mesh's links. */
enum traffic {
    TRAFFIC_COLLECTIVES,
    TRAFFIC_MESSAGES,
    TRAFFIC_COUNT
};

/* Another member, on one lane. */
struct peer {
    struct mesh *mesh;
    enum lane lane;
    int32_t device;
    int32_t task;
    int32_t rank;
    uint64_t step;
    const char *node_id;
    const char *address; /* Empty for a control-only node. */
    Muster__V1__Inbound inbound;
    const char *fingerprint;
    const char *locality;
    bool is_local;
    bool is_known;             /* All of the above. Until then its dials are parked. */
    struct link *_Atomic link; /* Set by the control thread, and used by the communicator's. */
    bool is_wanted;            /* The communicator's thread has asked for the link. */

    /* As in muster_link. They are set once, and the path last. */
    int32_t carrier;
    char *detour;
    _Atomic int32_t path;
    atomic_bool has_gone; /* Without ever opening this link. */

    /* The control thread's. */
    struct connector *connector;
    struct connect_responder *responder;
    int admitted_handshakes; /* Its admitted handshakes that have not ended. */
    bool is_broken;
};

/* A call, as the scheduler is told of it. */
struct waiting_call {
    uint64_t sequence; /* 0 for tagged messages. */
    uint32_t history;
    struct arguments arguments;
    int64_t started_ms;
    int32_t peers[LIMIT_CALL_PEERS];
    enum lane lanes[LIMIT_CALL_PEERS];
    size_t peer_count;
    bool needs_only_one; /* Of those peers, so that one may go. */
};

/* Describes one of the communicator's recent collectives, or with 0 its latest. False if it has not
 * made that one or has forgotten it. It runs on the control thread. */
typedef bool mesh_call_lookup(void *context, uint64_t sequence, struct waiting_call *call);

struct mesh_request {
    const char *key; /* WORLD_KEY, with a size of 0, asks for the world. */
    int32_t size;
    const muster_comm_options *options;
    mesh_call_lookup *recall;
    void *context;
    const struct mesh *parent; /* If it is not NULL, its failure ends the wait. */
};

/* What the scheduler said of a generation as a whole. */
struct generation_info {
    uint64_t epoch;
    uint64_t generation;
    uint64_t step;
    int32_t source;
    bool is_copy_needed;
};

struct mesh {
    /* Fixed once it has formed. */
    muster_node *node;
    char key[LIMIT_NAME_BYTES + 1];
    bool is_world;
    struct generation_info generation;
    char request_id[24];
    const char *communicator_key;
    uint64_t communicator_id;
    int32_t rank;
    int32_t size;
    int32_t device;
    int32_t task_count;
    struct peer *peers; /* By lane, and then by rank. */
    uint32_t local_count;
    const char
        *awaited_digest; /* If not NULL, it formed knowing only its neighbours in the tree. */
    int wakeups[TRAFFIC_COUNT]; /* Each rings when a link of its own opens, and when the mesh fails.
                                 */
    mesh_call_lookup *recall;
    void *lookup_context;
    struct arena arena;

    /* `failure` is written once, before has_failed is set. */
    atomic_bool has_failed;
    muster_error failure;
    atomic_bool has_failure_report;
    atomic_bool is_resize_due;
    bool must_report_done;         /* The calling thread's. */
    atomic_bool has_shown_failure; /* To the program. */
    atomic_bool is_waiting[TRAFFIC_COUNT];

    /* The control thread's. */
    struct list_entry in_node;
    struct waiting_call calls[TRAFFIC_COUNT];
    struct waiting_call recalled; /* To be sent, if it has a sequence. */
    bool has_left;
    muster_error failure_report;
    struct rpc_request *report_rpc;
    struct event *cause_timer;
    struct backoff cause_backoff;
    int64_t cause_deadline_ms;
};

/* Blocks until the group has formed. */
muster_status mesh_new(muster_node *node, const struct mesh_request *request, struct mesh **out,
                       muster_error *error);

/* For a mesh with an awaited digest. Rank 0 fetches the list from the scheduler, and every member
 * takes it, which fails unless it has that digest. */
muster_status mesh_fetch_list(struct mesh *mesh, struct buffer *list, muster_error *error);
muster_status mesh_take_list(struct mesh *mesh, const struct buffer *list, muster_error *error);

/* Closes the links and leaves the group. Accepts NULL. */
void mesh_free(struct mesh *mesh);

static inline struct peer *mesh_peer(const struct mesh *mesh, enum lane lane, uint32_t rank)
{
    return &mesh->peers[(size_t)lane * (size_t)mesh->size + rank];
}

/* The link to a peer, or NULL while it is being opened. */
struct link *mesh_link(struct peer *peer);

/* If the job is scaling and waits to hear that this member is at work, tells it so. */
void mesh_report_done(struct mesh *mesh);

/* Closes the collectives' links now, once the mesh has failed. */
void mesh_close_links(struct mesh *mesh);

/* Heartbeats carry the call until mesh_end_call. */
void mesh_report_call(struct mesh *mesh, enum traffic traffic, const struct waiting_call *call,
                      bool is_urgent);

static inline void mesh_end_call(struct mesh *mesh, enum traffic traffic)
{
    atomic_store_explicit(&mesh->is_waiting[traffic], false, memory_order_relaxed);
}

enum failure_origin {
    FAILURE_FROM_PEER,   /* A peer passed on a cause that the scheduler has been told. */
    FAILURE_FOUND_HERE,  /* This rank knows the cause, and tells the scheduler before anyone closes.
                          */
    FAILURE_LINK_CLOSED, /* A link ended without a word. The peer may only be a fellow victim. */
};

/* From any thread. The mesh fails within LIMIT_VERDICT_MS and LIMIT_REPORT_MS, with this cause or
 * an earlier one. `peer` is for a hang-up. */
void mesh_report_failure(struct mesh *mesh, enum failure_origin origin, struct peer *peer,
                         const muster_error *error);

/* If there has been a complaint, waits until the mesh has failed with it. */
void mesh_await_reported_failure(struct mesh *mesh);
