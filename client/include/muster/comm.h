/* A communicator: the data plane of one generation of a group. Its members never change.
 *
 * One thread makes collectives on a communicator at a time, while any may start messages and wait
 * for requests. Different communicators, of one node too, may
 * be formed and used from different threads at once. */
#ifndef MUSTER_COMM_H
#define MUSTER_COMM_H

#include <muster/node.h>

/* A handle on a communicator. */
typedef struct muster_comm muster_comm;

/* A connection from a member's device to another device of its node, such as an NVLink. */
typedef struct muster_device_link {
    /* The other device, which belongs to the same node. */
    int32_t device;
    /* How fast the connection is. Only the order of the strengths matters. */
    int32_t strength;
} muster_device_link;

/* The options for forming a communicator. Start from {.size = sizeof(muster_comm_options)}. Zero
 * and NULL mean the default. The fields from `has_device` to `rank` are only for muster_comm_group,
 * and their lists have up to 64 items. */
typedef struct muster_comm_options {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The communicator's op timeout, instead of the node's. */
    int64_t op_timeout_ms;
    /* Forces an algorithm on the collectives that have one of this name; docs/collectives.md lists
     * them. All members must give the same. */
    const char *algorithm;
    /* If not 0, a reduced element's bits depend only on the inputs and the communicator's size: not
     * on the count, the transport or the hosts. 16-bit floats are then reduced as f32 and rounded
     * once. An algorithm that reduces in another order is refused. All members must give the same.
     */
    int64_t reproducible;

    /* Set this to state a device of 0. */
    int32_t has_device;
    /* The device that this member stands for. A node that names devices may be a member once for
     * each, asking from a thread for each. */
    int32_t device;
    /* The kind of device. All members must give the same. */
    const char *device_type;
    /* The order of this node's devices. Without it, each device is followed by the unvisited device
     * to which its link is strongest, or else by the lowest unvisited one. */
    const int32_t *ring_order;
    /* How many devices `ring_order` lists. */
    size_t ring_size;
    /* The connections from this member's device to the node's other devices. */
    const muster_device_link *links;
    /* How many items `links` has. */
    size_t link_count;
    /* Set this to ask for a rank of 0. */
    int32_t has_rank;
    /* The rank that this member asks for. Instead of being ordered by host and device, every member
     * may choose its rank. */
    int32_t rank;

    /* How long to wait for the world or the group to form, instead of the node's join timeout. */
    int64_t join_timeout_ms;
} muster_comm_options;

/* Forms the world: the ranked nodes of this node's role, with the ranks that the job gave them. It
 * waits, for at most the join timeout, until every member has asked, and each call forms a new
 * generation. After a loss, the world forms once the policy has replaced the node or closed the
 * ranks; see <muster/elastic.h>. Options may be NULL. On failure *out is NULL. */
MUSTER_API muster_status muster_comm_world(muster_node *node, const muster_comm_options *options,
                                           muster_comm **out, muster_error *error);

/* Forms a group of the first `size` members that name this key. It waits for them for at most the
 * join timeout, and each call forms a new generation. The first member fixes the size and the
 * device type. A member that disagrees is refused, without harm to the others, and so is an extra
 * member that comes while all of them hold the communicator. Ranks are ordered by host, then by
 * rank in the job, then by device. Options may be NULL. On failure *out is NULL. */
MUSTER_API muster_status muster_comm_group(muster_node *node, const char *key, int32_t size,
                                           const muster_comm_options *options, muster_comm **out,
                                           muster_error *error);

/* Splits a communicator. Every member of `comm` calls this, and it counts as one call on `comm`.
 * Members that give the same colour get a new communicator, ranked by key and then by their old
 * rank. A negative colour gives *out = NULL. The options that are only for muster_comm_group are
 * ignored. */
MUSTER_API muster_status muster_comm_split(muster_comm *comm, int32_t colour, int32_t key,
                                           const muster_comm_options *options, muster_comm **out,
                                           muster_error *error);

/* A member of a communicator. Set `size` before asking. The strings last as long as the
 * communicator. */
typedef struct muster_member {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The id of the member's node. */
    const char *node_id;
    /* The name of the member's host, or its MUSTER_LOCALITY. */
    const char *locality;
    /* The device that the member stands for. */
    int32_t device;
    /* The number of the member's node among the communicator's nodes, from 0. */
    int32_t task;
    /* How many of the communicator's members belong to that node. */
    int32_t task_members;
    /* Whether the member's node is the caller's. */
    int32_t is_local;
    /* In a world, how many steps the member had committed when the world formed. */
    uint64_t step;
    /* The address of the member's peer port. It is empty without a scheduler. */
    const char *address;
    /* Whether other hosts are unable to dial that address. */
    int64_t is_dial_only;
} muster_member;

/* Describes the member of that rank. */
MUSTER_API muster_status muster_comm_member(const muster_comm *comm, int32_t rank,
                                            muster_member *out, muster_error *error);

/* What carries a link's bytes. */
enum {
    MUSTER_CARRIER_SHARED_MEMORY = 1,
    MUSTER_CARRIER_TLS = 2,
    MUSTER_CARRIER_PLAINTEXT = 3
};

/* How a link was opened. */
enum {
    /* The lower rank dialled. */
    MUSTER_PATH_DIRECT = 1,
    /* The lower rank could not dial, so the higher one did. */
    MUSTER_PATH_REVERSED = 2,
    /* Neither could dial the other, so the link runs through the scheduler's relay. */
    MUSTER_PATH_RELAYED = 3
};

/* The link between two ranks. Set `size` before asking. */
typedef struct muster_link {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* A MUSTER_CARRIER_ value, or 0 until a collective has opened the link. */
    int32_t carrier;
    /* A MUSTER_PATH_ value, or 0 until a collective has opened the link. */
    int32_t path;
    /* On the lower rank, this says why the paths before `path` were not taken, if they were tried
     * for this link. Otherwise it is empty. It lasts as long as the communicator. */
    const char *detour;
} muster_link;

/* Describes how collectives travel between the caller and that rank. */
MUSTER_API muster_status muster_comm_link(const muster_comm *comm, int32_t rank, muster_link *out,
                                          muster_error *error);

/* Gives the number of nodes that the members belong to, or -1 for NULL. */
MUSTER_API int32_t muster_comm_task_count(const muster_comm *comm);

/* Gives the caller's rank in the communicator, or -1 for NULL. */
MUSTER_API int32_t muster_comm_rank(const muster_comm *comm);

/* Gives the number of members, or -1 for NULL. */
MUSTER_API int32_t muster_comm_size(const muster_comm *comm);

/* Sets the op timeout of the calls that this member starts from now on. Any thread may call it. */
MUSTER_API muster_status muster_comm_set_op_timeout(muster_comm *comm, int64_t timeout_ms,
                                                    muster_error *error);

/* Fails the communicator on every member, but not the job. Their calls, running or later, end with
 * MUSTER_ABORTED and this message, unless an earlier cause was there first. Any thread may call it,
 * until muster_comm_free begins. It does not wait. Either argument may be NULL. */
MUSTER_API void muster_comm_abort(muster_comm *comm, const char *message);

/* Leaves the group and frees the communicator. It waits for no peer, and for the scheduler at most
 * 500 ms. It never fails a peer's call that needs nothing more from this member. Accepts NULL. */
MUSTER_API void muster_comm_free(muster_comm *comm);

#endif
