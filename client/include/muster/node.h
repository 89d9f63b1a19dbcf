/* A node: one member of a job.
 *
 * A process may hold several, at once or one after another. Each has a thread of its own that sends
 * heartbeats and accepts peers, so a rank that computes for a long time is not taken for lost.
 * Another takes up new certificates when their files change.
 *
 * After fork(), the child holds none of the library's sockets. Calls on inherited handles fail with
 * MUSTER_REASON_FORKED, and freeing them does nothing. */
#ifndef MUSTER_NODE_H
#define MUSTER_NODE_H

#include <muster/version.h>
#include <stddef.h>

/* A handle on a node. */
typedef struct muster_node muster_node;

/* A node's role. Each role has its own ranks and its own world. */
enum {
    MUSTER_ROLE_WORKER = 1,
    MUSTER_ROLE_SERVER = 2
};

/* What a job does when a node is lost: fail, wait for a replacement, or go on with fewer. */
enum {
    MUSTER_ON_FAILURE_ABORT = 1,
    MUSTER_ON_FAILURE_WAIT = 2,
    MUSTER_ON_FAILURE_SHRINK = 3
};

/* How ranks are given out: by locality and then node id, or by node id alone. */
enum {
    MUSTER_ORDER_LOCALITY = 1,
    MUSTER_ORDER_ID = 2
};

/* What links use: shared memory where possible and otherwise TLS, always TLS, or TCP in the clear
 * after authenticating. */
enum {
    MUSTER_TRANSPORT_AUTO = 1,
    MUSTER_TRANSPORT_TLS = 2,
    MUSTER_TRANSPORT_PLAINTEXT = 3
};

/* The options of muster_node_join. Start from {.size = sizeof(muster_node_options)}. A field that
 * is zero or NULL takes its value from the variable of the same name (`tls_dir` from
 * MUSTER_TLS_DIR), or else the default; where zero is a real value, set the has_ flag. Strings are
 * copied. docs/settings.md has the defaults and the details. */
typedef struct muster_node_options {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;

    /* The scheduler's "host:port". Without one, the node is rank 0 of 1. */
    const char *scheduler;
    /* The directory that holds tls.crt, tls.key and ca.crt. */
    const char *tls_dir;
    /* The authority's file, if the directory has no ca.crt. */
    const char *tls_ca;
    /* The name that the scheduler's certificate must have. */
    const char *tls_server_name;
    /* The name of the job to join. */
    const char *job;
    /* Which attempt at the job this is. */
    const char *run_id;
    /* The node's id. A new process with the same id and identity replaces the old one. */
    const char *node_id;
    /* The address of the port on which the node accepts its peers. */
    const char *listen;
    /* The address that peers dial, if that differs. */
    const char *advertise;
    /* The name of the node's host. Nodes with the same locality get neighbouring ranks, and try
     * shared memory. */
    const char *locality;

    /* If not 0, the node uses no TLS to the scheduler. Its links to peers still use TLS. */
    int32_t insecure;
    /* A MUSTER_ROLE_ value. */
    int32_t role;
    /* Set this to ask for a rank of 0. */
    int32_t has_rank;
    /* The rank to ask for. */
    int32_t rank;
    /* The job's number of workers. */
    int32_t workers;
    /* Set this to state that there are 0 servers. */
    int32_t has_servers;
    /* The job's number of servers. */
    int32_t servers;
    /* A MUSTER_ON_FAILURE_ value. */
    int32_t on_failure;
    /* A MUSTER_ORDER_ value. */
    int32_t order;
    /* A MUSTER_TRANSPORT_ value. */
    int32_t transport;

    /* How long a node may be silent before it is lost. */
    int64_t node_timeout_ms;
    /* How long to wait for the job to fill, and for a group to form. */
    int64_t join_timeout_ms;
    /* How long a collective may go without progress. */
    int64_t op_timeout_ms;
    /* How long to wait for a scheduler that is unreachable. */
    int64_t scheduler_timeout_ms;
    /* How long muster_node_finish waits for the other nodes. */
    int64_t finish_timeout_ms;
    /* Set this to state a finish timeout of 0. */
    int64_t has_finish_timeout;

    /* This is polled every 100 ms, on the waiting thread, in every wait of this node and its
     * communicators. If it returns non-zero, the wait ends with MUSTER_CANCELLED. It must not call
     * the library. */
    int (*interrupted)(void *context);
    /* This is passed to `interrupted`. */
    void *interrupted_context;

    /* The fewest workers that the policy `shrink` goes on with. */
    int32_t min_workers;
    /* Set this to state a settle time of 0. */
    int32_t has_settle_time;
    /* Under `shrink`, a job starts with at least `min_workers` once arrivals have paused for this
     * long. */
    int64_t settle_time_ms;

    /* A list of interfaces or networks from which to take the node's address. */
    const char *interface;
    /* If not 0, the node accepts no connection from another host. */
    int64_t dial_only;

    /* The path of NCCL's library. */
    const char *nccl_path;
    /* MUSTER_CUDA_STAGED or MUSTER_CUDA_NCCL, from <muster/cuda.h>. */
    int64_t cuda_implementation;

    /* The most connections over which long messages to one peer are spread, from 1 to 8. */
    int32_t stripes;
    /* If not 0, `link_threads` is meant even if it is 0. */
    int32_t has_link_threads;
    /* How many threads help with those connections. By default, the number follows the free cores.
     */
    int64_t link_threads;
} muster_node_options;

/* Registers with the scheduler, and waits until the job has filled and the node has a rank. NULL
 * options mean the environment and the defaults. Without a scheduler the node is rank 0 of 1.
 *
 * A spare waits here, for at most the join timeout. If the job finishes without it, this fails with
 * MUSTER_REASON_REMOVED, which is no reason to exit with an error.
 *
 * An unreachable scheduler is tried again until the scheduler timeout or the join timeout,
 * whichever is shorter. A refused certificate or setting fails at once. On failure *out is NULL. */
MUSTER_API muster_status muster_node_join(const muster_node_options *options, muster_node **out,
                                          muster_error *error);

/* Tells the job that this node's work is done, and waits for the other nodes to say so too. Running
 * out of the finish timeout counts as success. The call fails if the job has failed, or if members
 * turn out to have disagreed on a communicator on which this node saw no error. A node that is
 * leaving or was removed does not wait for the others.
 *
 * The call also waits, for at most the op timeout, until all that this node sent has left it, so
 * that a late receiver still gets the data. Afterwards, the only thing left to do with the node's
 * communicators is to free them. */
MUSTER_API muster_status muster_node_finish(muster_node *node, muster_error *error);

/* Fails the whole job. Every other node's calls end with MUSTER_ABORTED and this message, unless an
 * earlier cause was there first. Any thread may call it. */
MUSTER_API muster_status muster_node_abort(muster_node *node, const char *message,
                                           muster_error *error);

/* Gives this node up for lost, at once and with this message as the cause. The job's policy decides
 * what follows, as after any loss. If the message quotes the error that a failed communicator gave,
 * the job blames the rank behind that error instead. A node that had finished fails its run.
 *
 * This waits at most a second for the scheduler, and succeeds if the job has failed already.
 * Afterwards, the only thing left to do with the node and its communicators is to free them. Any
 * thread may call it. */
MUSTER_API muster_status muster_node_fail(muster_node *node, const char *message,
                                          muster_error *error);

/* Frees a node. If it has not finished, the others see a loss. Communicators that remain fail from
 * then on, and must still be freed. No other call on the node itself may be under way. Accepts
 * NULL. */
MUSTER_API void muster_node_free(muster_node *node);

/* Gives the node's id, which is valid until the node is freed; or "" for NULL. */
MUSTER_API const char *muster_node_id(const muster_node *node);

/* Gives the node's rank within its role, which shrinking and scaling in may lower; or -1 for
 * NULL. */
MUSTER_API int32_t muster_node_rank(const muster_node *node);

/* Gives the name of the node's job, which is valid until the node is freed. It is "" without a
 * scheduler, and for NULL. */
MUSTER_API const char *muster_node_job(const muster_node *node);

/* Reads, in milliseconds, a monotonic clock for the program's own timeouts. It stands still while
 * this process or its job is suspended by Ctrl-Z or a debugger, though it may count about the first
 * second of a suspension. The heartbeats drive it, so do not use it once the node has finished or
 * failed. Any thread may call it. For NULL, and without a scheduler, it is the system's monotonic
 * clock. */
MUSTER_API int64_t muster_node_clock_ms(muster_node *node);

#endif
