/* A mesh: one generation of a group, as its member sees it. The control thread opens its links and
 * decides when it has failed; a communicator's thread uses it through these calls. */
#pragma once

#include "client/link/handshake.h"
#include "client/node/node.h"
#include "common/net/backoff.h"
#include "common/tensor/arguments.h"

struct peer {
    struct mesh *mesh;
    int32_t rank;
    const char *node_id;
    const char *address; /* Empty for a control-only node. */
    const char *fingerprint;
    const char *locality;
    bool is_local;
    struct link *_Atomic link; /* Set by the control thread, and used by the communicator's. */
    bool is_wanted;            /* The communicator's thread has asked for the link. */

    /* The control thread's. */
    struct handshake *dial;
    struct event *redial;
    struct backoff backoff;
    int dropped_dials;
    int arrivals; /* Its admitted handshakes that have not ended. */
    bool is_broken;
};

/* A collective that has lasted long enough to be worth telling the scheduler about. */
struct waiting_call {
    uint64_t sequence;
    struct arguments arguments;
    int64_t started_ms;
    int32_t peers[LIMIT_CALL_PEERS];
    size_t peer_count;
};

struct mesh {
    /* Fixed once it has formed. */
    muster_node *node;
    char key[LIMIT_NAME_BYTES + 1];
    char request_id[24];
    const char *communicator_key;
    uint64_t communicator_id;
    int32_t rank;
    int32_t size;
    struct peer *peers;
    uint32_t local_count;
    int bell; /* Rings when a link opens, and when the mesh fails. */
    struct arena arena;

    /* `failure` is written once, before has_failed is set. */
    atomic_bool has_failed;
    muster_error failure;
    atomic_bool has_complaint;
    _Atomic uint64_t reported_sequence; /* Of `call`; 0 once that has ended. */

    /* The control thread's. */
    struct list_entry in_node;
    struct waiting_call call;
    muster_error complaint;
    struct rpc_request *accusation;
    struct event *inquiry;
    struct backoff inquiry_backoff;
    int64_t inquiry_end_ms;
};

/* Blocks until the group has formed. Size 0 and WORLD_KEY ask for the world. */
muster_status mesh_new(muster_node *node, const char *key, int32_t size, struct mesh **out,
                       muster_error *error);

/* Closes the links and leaves the group. Accepts NULL. */
void mesh_free(struct mesh *mesh);

/* The link to a rank, or NULL while it is being opened. */
struct link *mesh_link(struct mesh *mesh, uint32_t rank);

/* Closes the links now, once the mesh has failed. */
void mesh_close_links(struct mesh *mesh);

/* Heartbeats carry the call until mesh_end_call. */
void mesh_report_call(struct mesh *mesh, const struct waiting_call *call, bool is_urgent);

static inline void mesh_end_call(struct mesh *mesh)
{
    atomic_store_explicit(&mesh->reported_sequence, 0, memory_order_relaxed);
}

enum complaint {
    COMPLAINT_HEARD, /* A peer passed on a cause that the scheduler has been told. */
    COMPLAINT_FOUND, /* This rank knows the cause, and tells the scheduler before anyone closes. */
    COMPLAINT_HANG_UP, /* A link ended without a word. The peer may only be a fellow victim. */
};

/* From any thread. The mesh fails within LIMIT_VERDICT_MS and LIMIT_REPORT_MS, with this cause or
 * an earlier one. For a hang-up, the error's rank is the peer's. */
void mesh_complain(struct mesh *mesh, enum complaint complaint, const muster_error *error);

/* If there has been a complaint, waits until the mesh has failed with it. */
void mesh_settle(struct mesh *mesh);
