/* A mesh is one generation of a group as one member sees it: the other members, and the links to
 * them. The control thread opens the links and decides when the mesh has failed. The communicator's
 * threads move data on the links.
 *
 * This header has the data and its accessors. See mesh_form.h, mesh_links.h, mesh_failure.h and
 * mesh_leave.h for the stages of a mesh's life. */
#pragma once

#include <muster/comm.h>

#include "client/link/link.h"
#include "client/node/group_observer.h"
#include "client/node/node_state.h"
#include "common/base/arena.h"
#include "common/net/backoff.h"
#include "common/tensor/arguments.h"

/* A member has up to three links to another, one on each lane. The lower rank dials the link for
 * collectives. Tagged messages have a link each way, which the sender dials, so that a send need
 * not wait for a receive to be started. */
enum lane {
    LANE_COLLECTIVES,
    LANE_OUTGOING,
    LANE_INCOMING,
    LANE_COUNT
};

/* The two kinds of traffic on a mesh. Each has its own links, and one thread at a time that uses
 * them. */
enum traffic {
    TRAFFIC_COLLECTIVES,
    TRAFFIC_MESSAGES,
    TRAFFIC_COUNT
};

/* Another member, as seen on one lane. */
struct peer {
    struct mesh *mesh;
    enum lane lane;
    int32_t device;
    int32_t task;
    int32_t rank;
    uint64_t step;
    const char *node_id;
    const char *address; /* This is empty for a control-only node. */
    Muster__V1__Inbound inbound;
    const char *fingerprint;
    const char *locality;
    bool is_local;
    /* Whether the fields above are filled in. Until they are, the peer's handshakes are parked. */
    bool is_known;
    /* The control thread sets the link, and a thread of the communicator uses it. */
    struct link *_Atomic link;
    bool is_wanted; /* The communicator's thread has asked for the link. */

    /* The carrier, detour and path are as in muster_link. They are set once, and the path last, so
     * any thread may read them once the path is not 0. */
    int32_t carrier;
    char *detour;
    _Atomic int32_t path;
    atomic_bool has_gone; /* The member left without ever opening this link. */

    /* Only the control thread touches the remaining fields. */
    struct connector *connector;
    struct connect_responder *responder;
    /* How many handshakes from the peer have been admitted and have not ended. */
    int admitted_handshakes;
    /* The link has been suspected of failure, so nothing more is expected from it. */
    bool is_broken;
    /* These three fields belong to stripes.c. */
    uint32_t tried_stripes; /* A bit for each. */
    uint32_t stripe_count;  /* How many the node counts for this link. */
    struct list stripe_dials;
};

/* Takes a socket that the relay has joined to a peer, on which that peer will begin a handshake. */
typedef void relayed_socket_handler(struct peer_port *port, int fd);

/* A call that is waiting for peers, as the scheduler is told of it. */
struct waiting_call {
    uint64_t sequence; /* The call's number, or 0 for tagged messages. */
    uint32_t history;
    struct arguments arguments;
    int64_t started_ms;
    int32_t peers[LIMIT_CALL_PEERS];
    enum lane lanes[LIMIT_CALL_PEERS];
    size_t peer_count;
    /* Any one of the peers would do, so the departure of one is no failure. */
    bool needs_only_one;
};

/* Describes the communicator's collective with that number, or with 0 its latest. Returns false if
 * the call has not been made or has been forgotten. It runs on the control thread. */
typedef bool mesh_call_lookup(void *context, uint64_t sequence, struct waiting_call *call);

/* What the scheduler said of a generation as a whole. See muster_progress for the fields. */
struct generation_info {
    uint64_t epoch;
    uint64_t generation;
    uint64_t step;
    int32_t source;
    bool is_copy_needed;
};

struct mesh {
    /* These fields do not change once the mesh has formed. */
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
    bool has_long_transfers; /* As in CompleteGroupResponse. */
    struct peer *peers;      /* Indexed by lane, and then by rank. */
    /* How many members are on this host, including this one. */
    uint32_t local_count;
    /* The digest of the list of members, if the mesh formed knowing only its neighbours in the
     * tree; otherwise NULL. */
    const char *awaited_digest;
    /* An eventfd for each kind of traffic. It is signalled when one of that traffic's links opens,
     * and when the mesh fails. */
    int wakeups[TRAFFIC_COUNT];
    mesh_call_lookup *recall;
    void *lookup_context;
    struct arena arena;

    /* Any thread may read the fields from here to `is_waiting`, unless noted. `failure` is written
     * once, before has_failed is set. */
    atomic_bool has_failed;
    muster_error failure;
    atomic_bool has_failure_report;
    atomic_bool is_resize_due;
    bool must_report_done;         /* Only the thread that commits steps touches this. */
    atomic_bool has_shown_failure; /* The program has been told of the failure. */
    atomic_bool has_send_thread;   /* See mesh_give_sends_a_thread. */
    /* Whether heartbeats should carry the matching entry of `calls`. */
    atomic_bool is_waiting[TRAFFIC_COUNT];

    /* Only the control thread touches the remaining fields. */
    struct group_observer observer;
    struct waiting_call calls[TRAFFIC_COUNT];
    /* The answer to the scheduler's question. The next heartbeat takes it, if its sequence is not
     * 0. */
    struct waiting_call recalled;
    bool has_left;
    /* The cause that this member is reporting, or will report if no verdict comes. */
    muster_error failure_report;
    struct rpc_request *report_rpc;
    /* Times the wait for the scheduler's verdict on a suspected link. */
    struct event *cause_timer;
    struct backoff cause_backoff;
    int64_t cause_deadline_ms;
};

/* The member of that rank on one lane. */
static inline struct peer *mesh_peer(const struct mesh *mesh, enum lane lane, uint32_t rank)
{
    return &mesh->peers[(size_t)lane * (size_t)mesh->size + rank];
}

/* Code outside client/mesh reads a mesh only through the accessors below. Any thread may call them.
 */

static inline int32_t mesh_rank(const struct mesh *mesh)
{
    return mesh->rank;
}

static inline int32_t mesh_size(const struct mesh *mesh)
{
    return mesh->size;
}

static inline int32_t mesh_device(const struct mesh *mesh)
{
    return mesh->device;
}

static inline int32_t mesh_task_count(const struct mesh *mesh)
{
    return mesh->task_count;
}

static inline uint32_t mesh_local_count(const struct mesh *mesh)
{
    return mesh->local_count;
}

static inline const char *mesh_key(const struct mesh *mesh)
{
    return mesh->key;
}

static inline uint64_t mesh_communicator_id(const struct mesh *mesh)
{
    return mesh->communicator_id;
}

static inline muster_node *mesh_node(const struct mesh *mesh)
{
    return mesh->node;
}

static inline bool mesh_is_world(const struct mesh *mesh)
{
    return mesh->is_world;
}

static inline bool mesh_has_long_transfers(const struct mesh *mesh)
{
    return mesh->has_long_transfers;
}

static inline bool mesh_has_failed(const struct mesh *mesh)
{
    return mesh->has_failed;
}

static inline bool mesh_has_failure_report(const struct mesh *mesh)
{
    return mesh->has_failure_report;
}

static inline bool mesh_is_resize_due(const struct mesh *mesh)
{
    return mesh->is_resize_due;
}

static inline const struct generation_info *mesh_generation(const struct mesh *mesh)
{
    return &mesh->generation;
}

/* The member of that rank, with its link for collectives. */
static inline struct peer *mesh_member(const struct mesh *mesh, int64_t rank)
{
    return &mesh->peers[rank];
}

/* True if the mesh formed without the full list of members. See mesh_members.h. */
static inline bool mesh_needs_member_list(const struct mesh *mesh)
{
    return mesh->awaited_digest != NULL;
}

/* Lets a mesh that runs no more collectives have one thread for each lane of messages. The outgoing
 * lane then takes the collectives' place as a kind of traffic. It must have no links yet. */
static inline void mesh_give_sends_a_thread(struct mesh *mesh)
{
    mesh->has_send_thread = true;
}

/* The traffic whose thread uses the lane. */
static inline enum traffic mesh_traffic_of_lane(const struct mesh *mesh, enum lane lane)
{
    return lane == LANE_COLLECTIVES || (lane == LANE_OUTGOING && mesh->has_send_thread)
               ? TRAFFIC_COLLECTIVES
               : TRAFFIC_MESSAGES;
}

/* The eventfd that the thread of this traffic must include when it sleeps. */
static inline int mesh_wakeup(const struct mesh *mesh, enum traffic traffic)
{
    return mesh->wakeups[traffic];
}

/* Memory that lasts as long as the mesh. Only the thread that forms the mesh may allocate from it.
 */
static inline struct arena *mesh_arena(struct mesh *mesh)
{
    return &mesh->arena;
}

/* Why the mesh has failed. It may be read only once mesh_has_failed is true. */
static inline const muster_error *mesh_failure(const struct mesh *mesh)
{
    return &mesh->failure;
}

/* Records that the program knows of the failure, so that leaving need not describe the last call to
 * the scheduler. */
static inline void mesh_note_failure_shown(struct mesh *mesh)
{
    mesh->has_shown_failure = true;
}

/* The mesh that registered this observer. */
static inline struct mesh *mesh_of_observer(struct group_observer *observer)
{
    return CONTAINER_OF(observer, struct mesh, observer);
}
