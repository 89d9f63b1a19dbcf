/* A communicator: the data plane of one generation of a group. Its members never change.
 *
 * One thread makes collectives on a communicator at a time, while any may start messages and wait
 * for requests. Different communicators, of one node too, may
 * be formed and used from different threads at once. */
#ifndef MUSTER_COMM_H
#define MUSTER_COMM_H

#include <muster/node.h>

typedef struct muster_comm muster_comm;

typedef struct muster_device_link {
    int32_t device; /* Of the same node. */
    int32_t strength;
} muster_device_link;

/* Start from {.size = sizeof(muster_comm_options)}. Zero and NULL mean the default. */
typedef struct muster_comm_options {
    size_t size;
    int64_t op_timeout_ms; /* Instead of the node's. */
    /* Forces an algorithm on the collectives that have one of this name; docs/collectives.md lists
     * them. All members must give the same. */
    const char *algorithm;
    /* If not 0, a reduced element's bits depend only on the inputs and the communicator's size: not
     * on the count, the transport or the hosts. 16-bit floats are then reduced as f32 and rounded
     * once. An algorithm that reduces in another order is refused. All members must give the same.
     */
    int64_t reproducible;

    /* The rest is for muster_comm_group; the lists have up to 64 items. A node that names devices
     * may be a member once for each, asking from a thread for each. All members give the same
     * device type. */
    int32_t has_device;
    int32_t device;
    const char *device_type;
    /* The order of this node's devices. Without it, each is followed by the unvisited one to which
     * its link is strongest, or else by the lowest. */
    const int32_t *ring_order;
    size_t ring_size;
    const muster_device_link *links;
    size_t link_count;
    /* Instead of all that, every member may choose its rank. */
    int32_t has_rank;
    int32_t rank;

    int64_t join_timeout_ms; /* For the forming of a world or a group, instead of the node's. */
} muster_comm_options;

/* Both wait, for at most the join timeout, until every member has asked; each call forms a new
 * generation. Options may be NULL. On failure *out is NULL.
 *
 * The world is the ranked nodes of this node's role, with the ranks that the job gave them. After a
 * loss it forms once the policy has replaced the node or closed the ranks; see <muster/elastic.h>.
 */
MUSTER_API muster_status muster_comm_world(muster_node *node, const muster_comm_options *options,
                                           muster_comm **out, muster_error *error);

/* The first `size` members that name this key. The first fixes the size and the device type, and
 * one that disagrees is refused alone. So is another that comes while they all hold the
 * communicator. Ranks go by host, then as in the job, then by device. */
MUSTER_API muster_status muster_comm_group(muster_node *node, const char *key, int32_t size,
                                           const muster_comm_options *options, muster_comm **out,
                                           muster_error *error);

/* Every member of `comm` calls this, and it counts as one call there. Those that give the same
 * colour get a new communicator, ranked by key and then as before. A negative colour gives *out =
 * NULL. Of the options, those for muster_comm_group are ignored. */
MUSTER_API muster_status muster_comm_split(muster_comm *comm, int32_t colour, int32_t key,
                                           const muster_comm_options *options, muster_comm **out,
                                           muster_error *error);

/* Set `size` before asking. The strings last as long as the communicator. */
typedef struct muster_member {
    size_t size;
    const char *node_id;
    const char *locality;
    int32_t device;
    int32_t task;         /* Its node's number among the communicator's, from 0. */
    int32_t task_members; /* How many members that node is. */
    int32_t is_local;     /* That node is the caller's. */
    uint64_t step;        /* In a world: how many it had committed when that formed. */
    const char *address;  /* Its peer port. Empty without a scheduler. */
    int64_t is_dial_only; /* Other hosts cannot dial that. */
} muster_member;

MUSTER_API muster_status muster_comm_member(const muster_comm *comm, int32_t rank,
                                            muster_member *out, muster_error *error);

enum {
    MUSTER_CARRIER_SHARED_MEMORY = 1,
    MUSTER_CARRIER_TLS = 2,
    MUSTER_CARRIER_PLAINTEXT = 3
};
enum {
    MUSTER_PATH_DIRECT = 1,   /* The lower rank dialled. */
    MUSTER_PATH_REVERSED = 2, /* It could not, so the higher one did. */
    MUSTER_PATH_RELAYED = 3
};

/* Set `size` before asking. Both numbers are 0 until a collective has opened the link. */
typedef struct muster_link {
    size_t size;
    int32_t carrier;
    int32_t path;
    /* On the lower rank, why the paths before that one were not taken, if they were tried for this
     * link; else empty. It lasts as long as the communicator. */
    const char *detour;
} muster_link;

/* How collectives travel between the caller and that rank. */
MUSTER_API muster_status muster_comm_link(const muster_comm *comm, int32_t rank, muster_link *out,
                                          muster_error *error);

/* -1 for NULL. */
MUSTER_API int32_t muster_comm_task_count(const muster_comm *comm);
MUSTER_API int32_t muster_comm_rank(const muster_comm *comm);
MUSTER_API int32_t muster_comm_size(const muster_comm *comm);

/* Sets the op timeout of the calls that this member starts from now on. Any thread may call it. */
MUSTER_API muster_status muster_comm_set_op_timeout(muster_comm *comm, int64_t timeout_ms,
                                                    muster_error *error);

/* Fails the communicator on every member, but not the job. Their calls, running or later, end with
 * MUSTER_ABORTED and this message, unless an earlier cause was there first. Any thread may call it,
 * until muster_comm_free begins. It does not wait. Accepts NULL for either. */
MUSTER_API void muster_comm_abort(muster_comm *comm, const char *message);

/* Waits for no peer, and for the scheduler at most 500 ms. It never fails a peer's call that needs
 * nothing more from us. Accepts NULL.
 */
MUSTER_API void muster_comm_free(muster_comm *comm);

#endif
