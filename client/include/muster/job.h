/* What else the scheduler does for a job: barriers, routes, a list of its nodes and a log.
 * None needs a communicator.
 * Any thread may make these calls. They wait out a scheduler's restart, and take effect once.
 * Without a scheduler, a barrier is passed at once and the rest fail. */
#ifndef MUSTER_JOB_H
#define MUSTER_JOB_H

#include <muster/node.h>

/* Waits until `size` nodes have named the barrier, or with 0 all the ranks of this node's role. A
 * name may be used again. A timeout of 0 is the join timeout. Running out of time names those who
 * are late, and leaves the others waiting. If a rank that it needs is lost, it gives
 * MUSTER_ABORTED.
 */
MUSTER_API muster_status muster_node_barrier(muster_node *node, const char *name, int32_t size,
                                             int64_t timeout_ms, muster_error *error);

/* A route says where an actor can be reached, in any words: both texts are up to 1024 bytes of
 * UTF-8 without control characters. A name that is taken gives MUSTER_ALREADY_EXISTS. The route
 * goes when this node finishes, leaves or is lost. */
MUSTER_API muster_status muster_route_register(muster_node *node, const char *name,
                                               const char *address, muster_error *error);

/* Set `size` before asking. */
typedef struct muster_route {
    size_t size;
    int32_t rank; /* Of the node that registered it, or -1. */
    char node_id[132];
    char address[1032];
} muster_route;

/* Waits at most that long for the route. With a timeout of 0, a missing one gives MUSTER_NOT_FOUND;
 * otherwise, MUSTER_DEADLINE_EXCEEDED. */
MUSTER_API muster_status muster_route_lookup(muster_node *node, const char *name,
                                             int64_t timeout_ms, muster_route *out,
                                             muster_error *error);

/* Only one of this node's own. A missing route is no error. */
MUSTER_API muster_status muster_route_delete(muster_node *node, const char *name,
                                             muster_error *error);

/* A node that holds a rank, and has not finished. Later releases may add fields at the end. */
typedef struct muster_colleague {
    const char *node_id;
    int32_t role;
    int32_t rank;
    int32_t is_departing; /* A scale-in will take its rank when its world next forms. */
} muster_colleague;

/* Shows each to `visit`, on the calling thread: workers first, by rank. What it is shown is valid
 * until it returns. The list is read in pages of 256, between which the job may change. */
typedef void muster_colleague_visitor(const muster_colleague *colleague, void *context);
MUSTER_API muster_status muster_node_list_colleagues(muster_node *node,
                                                     muster_colleague_visitor *visit, void *context,
                                                     muster_error *error);

/* Adds a line of up to 4 KiB to what `muster logs` shows. A newline at its end is dropped. */
MUSTER_API muster_status muster_node_log(muster_node *node, const char *line, muster_error *error);

/* The host's name, or MUSTER_LOCALITY if that is set. Valid until the node is freed; "" for NULL.
 */
MUSTER_API const char *muster_node_processor_name(const muster_node *node);

#endif
