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

typedef struct muster_node muster_node;

enum {
    MUSTER_ROLE_WORKER = 1,
    MUSTER_ROLE_SERVER = 2
};
enum {
    MUSTER_ON_FAILURE_ABORT = 1,
    MUSTER_ON_FAILURE_WAIT = 2,
    MUSTER_ON_FAILURE_SHRINK = 3
};
enum {
    MUSTER_ORDER_LOCALITY = 1,
    MUSTER_ORDER_ID = 2
};
enum {
    MUSTER_TRANSPORT_AUTO = 1,
    MUSTER_TRANSPORT_TLS = 2,
    MUSTER_TRANSPORT_PLAINTEXT = 3
};

/* Start from {.size = sizeof(muster_node_options)}. A field that is zero or NULL takes its value
 * from the variable of the same name (`tls_dir` from MUSTER_TLS_DIR), or else the default; where
 * zero is a real value, set the has_ flag. Strings are copied. docs/settings.md describes each. */
typedef struct muster_node_options {
    size_t size;

    const char *scheduler;
    const char *tls_dir;
    const char *tls_ca;
    const char *tls_server_name;
    const char *job;
    const char *run_id;
    const char *node_id;
    const char *listen;
    const char *advertise;
    const char *locality;

    int32_t insecure;
    int32_t role;
    int32_t has_rank;
    int32_t rank;
    int32_t workers;
    int32_t has_servers;
    int32_t servers;
    int32_t on_failure;
    int32_t order;
    int32_t transport;

    int64_t node_timeout_ms;
    int64_t join_timeout_ms;
    int64_t op_timeout_ms;
    int64_t scheduler_timeout_ms;
    int64_t finish_timeout_ms;
    int64_t has_finish_timeout;

    /* Polled every 100 ms, on the waiting thread, in every wait of this node and its communicators.
     * If it returns non-zero, the wait ends with MUSTER_CANCELLED. It must not call the library. */
    int (*interrupted)(void *context);
    void *interrupted_context;

    int32_t min_workers;
    int32_t has_settle_time;
    int64_t settle_time_ms;

    const char *interface;
    int64_t dial_only;

    const char *nccl_path;
    int64_t cuda_implementation; /* From <muster/cuda.h>. */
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

/* Tells the job that this node's work is done, and waits for the others to say so too. Running out
 * of time for that is success; it fails if the job has failed, or if members turn out to have
 * disagreed on a communicator on which this node saw no error. It also waits, for at most the op
 * timeout, until all that this node sent has left it, so that a late receiver still gets it. The
 * node's communicators can only be freed afterwards. A node that is leaving or was removed does not
 * wait for the others. */
MUSTER_API muster_status muster_node_finish(muster_node *node, muster_error *error);

/* Fails the whole job. Every other node's calls end with MUSTER_ABORTED and this message, unless an
 * earlier cause was there first. Any thread may call it. */
MUSTER_API muster_status muster_node_abort(muster_node *node, const char *message,
                                           muster_error *error);

/* Gives this node up for lost, at once and with this message as the cause. The job's policy decides
 * what follows, as after any loss. If the message quotes the error that a failed communicator gave,
 * the job blames the rank behind that error instead. A node that had finished fails its run.
 *
 * This waits at most a second for the scheduler, and succeeds if the job has failed already. The
 * node and its communicators can only be freed afterwards. Any thread may call it. */
MUSTER_API muster_status muster_node_fail(muster_node *node, const char *message,
                                          muster_error *error);

/* Without a finish, the others see a loss. Communicators that remain fail from then on, and must
 * still be freed. No other call on the node itself may be under way. Accepts NULL. */
MUSTER_API void muster_node_free(muster_node *node);

/* The node's id, valid until it is freed, and its rank within its role, which shrinking and
 * scaling in may lower. "" and -1 for NULL. */
MUSTER_API const char *muster_node_id(const muster_node *node);
MUSTER_API int32_t muster_node_rank(const muster_node *node);

/* The name of the node's job, valid until the node is freed. "" without a scheduler, and for NULL.
 */
MUSTER_API const char *muster_node_job(const muster_node *node);

/* Milliseconds on a monotonic clock that stands still while this process or its job is suspended by
 * Ctrl-Z or a debugger, for timeouts of the program's own. It may count about the first second of a
 * suspension. The heartbeats drive it, so do not use it once the node has finished or failed. Any
 * thread may call it. For NULL, and without a scheduler, it is the system's monotonic clock. */
MUSTER_API int64_t muster_node_clock_ms(muster_node *node);

#endif
