/* A client of federated learning. It is no node of any job: it only dials `musterd server`, and it
 * holds no connection while it trains.
 *
 * Every call waits out servers that are unreachable or in safe mode, and is safe to make again. One
 * thread uses a client at a time. A call that gives a model sets *out to NULL if it fails. */
#ifndef MUSTER_FEDERATED_H
#define MUSTER_FEDERATED_H

#include <muster/model.h>

/* A handle on a federated client. */
typedef struct muster_client muster_client;

/* The options of muster_client_new. Start from {.size = sizeof(muster_client_options)}. Strings are
 * copied. The demands for protection hold whatever the server says: where it falls short of one, a
 * call gives MUSTER_PERMISSION_DENIED with MUSTER_REASON_UNTRUSTED. */
typedef struct muster_client_options {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The server's "host:port", or up to 64 of them with commas between. */
    const char *server;

    /* The directory of the client's certificates. The default is MUSTER_TLS_DIR. */
    const char *tls_dir;
    /* The authority's file, if the directory has none. The default is MUSTER_TLS_CA. */
    const char *tls_ca;
    /* The name that the server's certificate must have. The default is MUSTER_TLS_SERVER_NAME. */
    const char *tls_server_name;
    /* If not 0, the client uses no TLS. The default is MUSTER_INSECURE. */
    int64_t insecure;

    /* The client's name without TLS, which is random if this is NULL. Under TLS the name is the one
     * in the certificate. */
    const char *name;

    /* How long to wait for servers that are unreachable or in safe mode; 10 minutes by default. */
    int64_t timeout_ms;
    /* How long to wait for servers that answer, but say "not yet"; 24 hours by default. */
    int64_t turn_timeout_ms;

    /* This is polled every 100 ms, on the calling thread. If it returns non-zero, the call ends
     * with MUSTER_CANCELLED. */
    int (*interrupted)(void *context);
    /* This is passed to `interrupted`. */
    void *interrupted_context;

    /* If not 0, the client refuses a plan without secure aggregation. This does not switch secure
     * aggregation on; only the plan does. */
    int64_t require_secure_aggregation;
    /* The fewest clients that a masked sum may have; 3 by default. */
    int64_t min_clients;
    /* The fewest shares that may be enough to unmask. The threshold is always above half of the
     * clients. */
    int64_t min_threshold;
    /* A PEM file of the only certificates that count as participants. It implies
     * `require_secure_aggregation`. */
    const char *peers;

    /* A client refuses weaker protection than it has had from these servers, unless this is set. */
    int64_t allow_weaker_terms;
    /* The most privacy that the client spends with these servers, by its own count; 0 means the
     * plan's limit. If it is set, the client refuses a plan without noise on the client. */
    double max_epsilon;
    /* Epsilon is counted at this delta, or at the plan's if that is smaller; 1e-5 by default. */
    double max_delta;
    /* The file that remembers the protection and the spent privacy across restarts. The default is
     * privacy.json in the TLS directory, or a file in $XDG_STATE_HOME/muster if that is read-only.
     * Without TLS there is none by default. */
    const char *privacy_record;
} muster_client_options;

/* Makes a client. It reads the certificates, and dials nobody yet. */
MUSTER_API muster_status muster_client_new(const muster_client_options *options,
                                           muster_client **out, muster_error *error);

/* Frees a client. Accepts NULL. */
MUSTER_API void muster_client_free(muster_client *client);

/* A named number that describes how training went. */
typedef struct muster_metric {
    /* The metric's name. Servers chart "loss" and "accuracy". */
    const char *name;
    /* The metric's value. */
    double value;
} muster_metric;

/* The result of one client's training. Start from {.size = sizeof(muster_update)}. */
typedef struct muster_update {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The update's weight in the average, which is at least 1. */
    int64_t samples;
    /* The trained weights. One that is left out gets no vote. Those of an F16 or BF16 tensor may be
     * F32, so that changes too small for that type are not lost. */
    const muster_tensor *tensors;
    /* How many items `tensors` has. */
    size_t tensor_count;
    /* Up to 16 metrics to report with the update. */
    const muster_metric *metrics;
    /* How many items `metrics` has. */
    size_t metric_count;
} muster_update;

/* The callback of muster_client_run, which trains the model. `update` starts with the model's own
 * tensors, so a trainer that works in place need only set the samples and the metrics. Whatever
 * `update` points to must stay valid until the trainer's next call, or until the run returns. Any
 * status but MUSTER_OK ends the run. */
typedef muster_status muster_trainer(muster_model *model, muster_update *update, void *context,
                                     muster_error *error);

/* Starts, trains and updates until the instance has finished. A late update is no failure. */
MUSTER_API muster_status muster_client_run(muster_client *client, muster_trainer *train,
                                           void *context, muster_error *error);

/* Waits to be admitted to an iteration, and gives its model. Once the instance has finished, this
 * gives MUSTER_FAILED_PRECONDITION with MUSTER_REASON_FINISHED. */
MUSTER_API muster_status muster_client_start(muster_client *client, muster_model **out,
                                             muster_error *error);

/* Sends an update, and succeeds when it has been counted, which happens once however often it is
 * sent. If the iteration went on without it, this gives MUSTER_ABORTED with MUSTER_REASON_LATE:
 * start again. A wrong update gives MUSTER_INVALID_ARGUMENT, and a corrected one may follow.
 *
 * Under secure aggregation or differential privacy, the update must be for this client's last
 * start. The first update that passes the checks is the only one that is ever sent, and a tensor
 * that is left out counts as unchanged. Under secure aggregation, the call lasts as long as the
 * protocol's rounds, which need the other clients. */
MUSTER_API muster_status muster_client_update(muster_client *client, uint64_t attempt,
                                              const muster_update *update, muster_error *error);

/* How an update's change from the published model was clipped. Set `size` before asking. */
typedef struct muster_clipping {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* How many elements the change has. This is 0 unless the plan has secure aggregation or
     * differential privacy. */
    uint64_t elements;
    /* How many of the elements were beyond secure aggregation's clip. */
    uint64_t clipped;
    /* The largest magnitude among the elements. */
    double largest;
    /* The L2 norm of the change as it was trained. */
    double l2_norm;
    /* What differential privacy multiplied the change of the weights by, or 1. */
    double l2_scale;
} muster_clipping;

/* Describes the clipping of the last update. No server is told any of it. A trainer may call this
 * too. */
MUSTER_API muster_status muster_client_get_clipping(const muster_client *client,
                                                    muster_clipping *out, muster_error *error);

/* Gives the privacy that this client has spent with these servers, in this and earlier
 * processes. */
MUSTER_API muster_status muster_client_get_spent_epsilon(const muster_client *client, double *out,
                                                         muster_error *error);

/* Gives the model that an iteration published, and waits for it if need be. Iteration 0 is the
 * initial model, and -1 the latest. One that is no longer kept, or will never be made, gives
 * MUSTER_NOT_FOUND. */
MUSTER_API muster_status muster_client_get_model(muster_client *client, int64_t iteration,
                                                 muster_model **out, muster_error *error);

/* In hybrid mode, waits for an aggregate to review. It ends as muster_client_start does once the
 * instance has finished. Only an admin or a node of the server's job may call it. */
MUSTER_API muster_status muster_client_pull_aggregate(muster_client *client, muster_model **out,
                                                      muster_error *error);

/* In hybrid mode, replaces tensors of the aggregate under review. It can be late, as an update can.
 * Only an admin or a node of the server's job may call it. */
MUSTER_API muster_status muster_client_push_weights(muster_client *client, uint64_t attempt,
                                                    const muster_tensor *tensors, size_t count,
                                                    muster_error *error);

/* In hybrid mode, reports metrics, even none, and so publishes the model under review. It can be
 * late, as an update can. Only an admin or a node of the server's job may call it. */
MUSTER_API muster_status muster_client_push_metrics(muster_client *client, uint64_t attempt,
                                                    const muster_metric *metrics, size_t count,
                                                    muster_error *error);

#endif
