/* What else the scheduler does for a job: barriers, routes, a list of its nodes and a log.
 * None needs a communicator.
 * Any thread may make these calls. They wait out a scheduler's restart, and take effect once.
 * Without a scheduler, a barrier is passed at once and the rest fail. */
#ifndef MUSTER_JOB_H
#define MUSTER_JOB_H

#include <muster/node.h>

/* Waits until `size` nodes have named the barrier, or with a size of 0, all the ranks of this
 * node's role. A name may be used again. A timeout of 0 means the join timeout. If it runs out, the
 * error names the nodes that are late, and the other callers go on waiting. If a rank that the
 * barrier needs is lost, this gives MUSTER_ABORTED. */
MUSTER_API muster_status muster_node_barrier(muster_node *node, const char *name, int32_t size,
                                             int64_t timeout_ms, muster_error *error);

/* Registers a route, which is free-form text that says where an actor can be reached. Both texts
 * are up to 1024 bytes of UTF-8 without control characters. A name that is taken gives
 * MUSTER_ALREADY_EXISTS. The route goes when this node finishes, leaves or is lost. */
MUSTER_API muster_status muster_route_register(muster_node *node, const char *name,
                                               const char *address, muster_error *error);

/* A route that has been looked up. Set `size` before asking. */
typedef struct muster_route {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The rank of the node that registered the route, or -1. */
    int32_t rank;
    /* The id of the node that registered the route. */
    char node_id[132];
    /* The text that was registered. */
    char address[1032];
} muster_route;

/* Looks up a route, waiting for it for at most `timeout_ms`. With a timeout of 0, a missing route
 * gives MUSTER_NOT_FOUND; otherwise it gives MUSTER_DEADLINE_EXCEEDED. */
MUSTER_API muster_status muster_route_lookup(muster_node *node, const char *name,
                                             int64_t timeout_ms, muster_route *out,
                                             muster_error *error);

/* Deletes a route, which must be one of this node's own. A missing route is no error. */
MUSTER_API muster_status muster_route_delete(muster_node *node, const char *name,
                                             muster_error *error);

/* A node that holds a rank, and has not finished. Later releases may add fields at the end. */
typedef struct muster_colleague {
    /* The node's id. */
    const char *node_id;
    /* MUSTER_ROLE_WORKER or MUSTER_ROLE_SERVER. */
    int32_t role;
    /* The node's rank within its role. */
    int32_t rank;
    /* Whether a scale-in will take the node's rank when its world next forms. */
    int32_t is_departing;
} muster_colleague;

/* The callback of muster_node_list_colleagues. It is given one node, which is valid until it
 * returns. */
typedef void muster_colleague_visitor(const muster_colleague *colleague, void *context);

/* Shows each node that holds a rank to `visit`, on the calling thread: workers first, by rank. The
 * list is read in pages of 256, between which the job may change. */
MUSTER_API muster_status muster_node_list_colleagues(muster_node *node,
                                                     muster_colleague_visitor *visit, void *context,
                                                     muster_error *error);

/* Adds a line of up to 4 KiB to what `muster logs` shows. A newline at its end is dropped. */
MUSTER_API muster_status muster_node_log(muster_node *node, const char *line, muster_error *error);

/* Gives the host's name, or MUSTER_LOCALITY if that is set. It is valid until the node is freed,
 * and "" for NULL. */
MUSTER_API const char *muster_node_processor_name(const muster_node *node);

#endif
