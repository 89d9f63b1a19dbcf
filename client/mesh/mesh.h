/* A mesh: one generation of a group, as its member sees it. The control thread opens its links and
 * decides when it has failed; a communicator's thread uses it through these calls. */
#pragma once

#include <muster/comm.h>

#include "client/link/link.h"
#include "client/node/group_observer.h"
#include "client/node/node_state.h"
#include "common/base/arena.h"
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
    struct group_observer observer;
    struct waiting_call calls[TRAFFIC_COUNT];
    struct waiting_call recalled; /* To be sent, if it has a sequence. */
    bool has_left;
    muster_error failure_report;
    struct rpc_request *report_rpc;
    struct event *cause_timer;
    struct backoff cause_backoff;
    int64_t cause_deadline_ms;
};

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
