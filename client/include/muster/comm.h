/* A communicator: the data plane of one generation of a group. Its members never change.
 *
 * One thread makes calls on a communicator at a time. Different communicators, of one node too, may
 * be formed and used from different threads at once. */
#ifndef MUSTER_COMM_H
#define MUSTER_COMM_H

#include <muster/node.h>

typedef struct muster_comm muster_comm;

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
} muster_comm_options;

/* Both wait, for at most the join timeout, until every member has asked; each call forms a new
 * generation. Options may be NULL. On failure *out is NULL.
 *
 * The world is all the nodes of this node's role, with the ranks that the job gave them. */
MUSTER_API muster_status muster_comm_world(muster_node *node, const muster_comm_options *options,
                                           muster_comm **out, muster_error *error);

/* The first `size` nodes that name this key, ranked as they are in the job, workers first. While
 * they all hold the communicator, another node that names the key is refused. */
MUSTER_API muster_status muster_comm_group(muster_node *node, const char *key, int32_t size,
                                           const muster_comm_options *options, muster_comm **out,
                                           muster_error *error);

/* -1 for NULL. */
MUSTER_API int32_t muster_comm_rank(const muster_comm *comm);
MUSTER_API int32_t muster_comm_size(const muster_comm *comm);

/* Fails the communicator on every member, but not the job. Their calls, running or later, end with
 * MUSTER_ABORTED and this message, unless an earlier cause was there first. Any thread may call it,
 * until muster_comm_free begins. It does not wait. Accepts NULL for either. */
MUSTER_API void muster_comm_abort(muster_comm *comm, const char *message);

/* Waits for no peer, and for the scheduler at most 500 ms. It never fails a peer's call that needs
 * nothing more from us. Accepts NULL.
 */
MUSTER_API void muster_comm_free(muster_comm *comm);

#endif
