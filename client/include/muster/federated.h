/* A client of federated learning. It is no node of any job: it only dials `musterd server`, and it
 * holds no connection while it trains.
 *
 * Every call waits out servers that are unreachable or in safe mode, and is safe to make again. One
 * thread uses a client at a time. A call that gives a model sets *out to NULL if it fails. */
#ifndef MUSTER_FEDERATED_H
#define MUSTER_FEDERATED_H

#include <muster/model.h>

typedef struct muster_client muster_client;

/* Start from {.size = sizeof(muster_client_options)}. Strings are copied. */
typedef struct muster_client_options {
    size_t size;
    const char *server; /* "host:port", or up to 64 of them with commas between. */

    /* If NULL or 0, these come from MUSTER_TLS_DIR and so on. */
    const char *tls_dir;
    const char *tls_ca;
    const char *tls_server_name;
    int64_t insecure;

    /* Who it is without TLS; random if NULL. Under TLS it is the name in the certificate. */
    const char *name;

    int64_t timeout_ms;      /* For servers that are unreachable or in safe mode: 10 minutes. */
    int64_t turn_timeout_ms; /* For servers that answer, but say "not yet": 24 hours. */

    /* Polled every 100 ms, on the calling thread. Non-zero ends the call with MUSTER_CANCELLED. */
    int (*interrupted)(void *context);
    void *interrupted_context;

    /* A plan switches secure aggregation on. These hold whatever the server says: where it falls
     * short, a call gives MUSTER_PERMISSION_DENIED with MUSTER_REASON_UNTRUSTED. */
    int64_t require_secure_aggregation;
    int64_t min_clients;   /* In a masked sum: 3. */
    int64_t min_threshold; /* Of shares that unmask. It is always above half of the clients. */
    /* A PEM file of the only certificates that count as participants. It implies the first. */
    const char *peers;

    /* A client refuses weaker protection than it has had from these servers, unless this is set. */
    int64_t allow_weaker_terms;
    /* The most privacy that it spends with them, by its own count; 0 for the plan's limit. It
     * refuses a plan without noise on the client. */
    double max_epsilon;
    double max_delta; /* Epsilon is counted at this, or at the plan's if that is smaller: 1e-5. */
    /* The file that remembers both across restarts: privacy.json in the TLS directory, or a file in
     * $XDG_STATE_HOME/muster if that is read-only. Without TLS there is none by default. */
    const char *privacy_record;
} muster_client_options;

/* Reads the certificates, and dials nobody yet. */
MUSTER_API muster_status muster_client_new(const muster_client_options *options,
                                           muster_client **out, muster_error *error);

/* Accepts NULL. */
MUSTER_API void muster_client_free(muster_client *client);

typedef struct muster_metric {
    const char *name; /* Servers chart "loss" and "accuracy". */
    double value;
} muster_metric;

/* Start from {.size = sizeof(muster_update)}. */
typedef struct muster_update {
    size_t size;
    int64_t samples; /* Its weight in the average: at least 1. */
    /* The trained weights. One that is left out gets no vote. Those of an F16 or BF16 tensor may be
     * F32, so that changes too small for that type are not lost. */
    const muster_tensor *tensors;
    size_t tensor_count;
    const muster_metric *metrics; /* Up to 16. */
    size_t metric_count;
} muster_update;

/* Trains the model. The update comes with the model's own tensors, so training in place leaves only
 * the samples and the metrics to set. What it points to must last until the next call, or until the
 * run returns. Any status but MUSTER_OK ends the run. */
typedef muster_status muster_trainer(muster_model *model, muster_update *update, void *context,
                                     muster_error *error);

/* Starts, trains and updates until the instance has finished. A late update is no failure. */
MUSTER_API muster_status muster_client_run(muster_client *client, muster_trainer *train,
                                           void *context, muster_error *error);

/* Waits to be admitted to an iteration, and gives its model. Once the instance has finished, this
 * gives MUSTER_FAILED_PRECONDITION with MUSTER_REASON_FINISHED. */
MUSTER_API muster_status muster_client_start(muster_client *client, muster_model **out,
                                             muster_error *error);

/* Succeeds when the update has been counted, which happens once however often it is sent. If the
 * iteration went on without it, this gives MUSTER_ABORTED with MUSTER_REASON_LATE: start again. A
 * wrong one gives MUSTER_INVALID_ARGUMENT, and a corrected one may follow.
 *
 * Under secure aggregation or differential privacy, it must be for this client's last start. The
 * first that passes is the only one that is ever sent, and a tensor that is left out counts as
 * unchanged. Under the first, the call lasts as long as the rounds, which need the other clients.
 */
MUSTER_API muster_status muster_client_update(muster_client *client, uint64_t attempt,
                                              const muster_update *update, muster_error *error);

/* Set `size` before asking. All of it is about the change from the published model. */
typedef struct muster_clipping {
    size_t size;
    uint64_t elements; /* 0 unless the plan has secure aggregation or differential privacy. */
    uint64_t clipped;  /* How many of them were beyond secure aggregation's clip, */
    double largest;    /* and the largest in size. */
    double l2_norm;    /* As it was trained. */
    double l2_scale;   /* What differential privacy multiplied the weights' by, or 1. */
} muster_clipping;

/* Of the last update. No server is told any of it. A trainer may call this too. */
MUSTER_API muster_status muster_client_get_clipping(const muster_client *client,
                                                    muster_clipping *out, muster_error *error);

/* The privacy that this client has spent with these servers, in this and earlier processes. */
MUSTER_API muster_status muster_client_get_spent_epsilon(const muster_client *client, double *out,
                                                         muster_error *error);

/* The model that an iteration published, waiting for that; 0 is the initial one, and -1 the latest.
 * One that is no longer kept, or will never be made, gives MUSTER_NOT_FOUND. */
MUSTER_API muster_status muster_client_get_model(muster_client *client, int64_t iteration,
                                                 muster_model **out, muster_error *error);

/* Hybrid mode, for an admin or a node of the server's job. Pulling waits for an aggregate to
 * review, and ends as starting does. The pushes can be late as an update can. Pushing metrics, even
 * none, publishes the model. */
MUSTER_API muster_status muster_client_pull_aggregate(muster_client *client, muster_model **out,
                                                      muster_error *error);
MUSTER_API muster_status muster_client_push_weights(muster_client *client, uint64_t attempt,
                                                    const muster_tensor *tensors, size_t count,
                                                    muster_error *error);
MUSTER_API muster_status muster_client_push_metrics(muster_client *client, uint64_t attempt,
                                                    const muster_metric *metrics, size_t count,
                                                    muster_error *error);

#endif
