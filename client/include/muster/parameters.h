/* A worker's client of the parameter server: dense tensors and embedding tables of f32, which the
 * job's `musterd server` processes hold and optimise.
 *
 *     muster_parameters_open(node, NULL, &parameters, &error);
 *     muster_parameters_init_dense(parameters, "w", initial, count, &optimizer, &error);
 *     for (;;) {
 *         muster_parameters_pull(parameters, &weights, 1, &error);
 *         work out the gradient;
 *         muster_parameters_push(parameters, &gradient, 1, &error);
 *     }
 *
 * Every call waits out servers that restart or scale, and takes effect once. A wrong name gives
 * MUSTER_NOT_FOUND, and a wrong shape, id, NaN or infinity MUSTER_INVALID_ARGUMENT; then nothing
 * has changed, and the handle is as good as before. After MUSTER_UNAVAILABLE or MUSTER_CANCELLED,
 * some servers may have taken the call: make it again, and they will not count it twice. A push
 * that any server refuses changes nothing, unless its message says that its step is over.
 *
 * If a server's crash took the weights back, the next call gives MUSTER_DATA_LOSS with
 * MUSTER_REASON_STEPS_LOST, once. To go on from those weights, make that call again.
 *
 * One thread uses a handle at a time. Nothing that a call is given is kept after it returns. The
 * items of a list must all state the same size. docs/parameters.md has the limits. */
#ifndef MUSTER_PARAMETERS_H
#define MUSTER_PARAMETERS_H

#include <muster/node.h>

typedef struct muster_parameters muster_parameters;

enum {
    MUSTER_PARAMETERS_SYNCHRONOUS = 1, /* A step is the mean of one push from each worker. */
    MUSTER_PARAMETERS_ASYNCHRONOUS = 2 /* Each push is applied by itself, as it comes. */
};

/* Start from {.size = sizeof(muster_parameters_options)}. Zero means the default. The first worker
 * sets the mode, the staleness and the step timeout, and one that gives others is refused. */
typedef struct muster_parameters_options {
    size_t size;
    int64_t mode;            /* Synchronous. */
    int64_t staleness;       /* Asynchronously, by how many pushes a worker may lead the slowest. */
    int64_t step_timeout_ms; /* For which others wait for a worker that is alive: 5 minutes. */
    int64_t timeout_ms;      /* For servers that are away, in one call: 10 minutes. */
} muster_parameters_options;

/* Connects to every server. The node must be a worker in a job with servers, and must outlive the
 * handle. It may have one at a time. Options may be NULL. On failure *out is NULL. */
MUSTER_API muster_status muster_parameters_open(muster_node *node,
                                                const muster_parameters_options *options,
                                                muster_parameters **out, muster_error *error);

/* No step waits for this worker afterwards. If it is the last, or has pushed asynchronously, this
 * waits for a checkpoint; and the last fails the job if a server died with steps that it had not
 * stored. muster_node_finish does the same for a handle that is still open. Accepts NULL. */
MUSTER_API void muster_parameters_free(muster_parameters *parameters);

enum {
    MUSTER_OPTIMIZER_SGD = 1,
    MUSTER_OPTIMIZER_ADAM = 2,      /* Every row that has had a gradient moves at every update. */
    MUSTER_OPTIMIZER_LAZY_ADAM = 3, /* Only the rows that were pushed move. */
    MUSTER_OPTIMIZER_FTRL = 4
};

/* Start from {.size = sizeof(muster_optimizer)}. Zero means the default. A field that the kind does
 * not have must be zero. */
typedef struct muster_optimizer {
    size_t size;
    int32_t kind;               /* SGD. */
    int32_t has_beta1;          /* For a beta1 of 0. */
    double learning_rate;       /* Required. */
    double momentum;            /* SGD: 0. */
    double beta1;               /* Both Adams: 0.9, */
    double beta2;               /* 0.999, */
    double epsilon;             /* and 1e-8. */
    double l1;                  /* FTRL: 0, */
    double l2;                  /* 0, */
    double initial_accumulator; /* and 0.1. */
} muster_optimizer;

/* Makes a tensor of `count` elements, unless there is one of that name: the first caller's values
 * win, in every shard. Every worker calls this before it uses the name. Another count or optimiser
 * than the first caller's gives MUSTER_ALREADY_EXISTS. One that lacks shards gives
 * MUSTER_DATA_LOSS; once any call has, this fills what is missing. */
MUSTER_API muster_status muster_parameters_init_dense(muster_parameters *parameters,
                                                      const char *name, const float *values,
                                                      size_t count,
                                                      const muster_optimizer *optimizer,
                                                      muster_error *error);

/* Start from {.size = sizeof(muster_table)}. A row takes no memory until it is written. Until then
 * it is uniform between -init_scale and init_scale, and depends only on the seed and its id. */
typedef struct muster_table {
    size_t size;
    uint64_t rows;  /* Ids are below this. With 0, any id will do. */
    uint64_t width; /* Elements in a row: 1 to 65,536. */
    uint64_t seed;
    double init_scale;
} muster_table;

/* The same for an embedding table. */
MUSTER_API muster_status muster_parameters_init_table(muster_parameters *parameters,
                                                      const char *name, const muster_table *table,
                                                      const muster_optimizer *optimizer,
                                                      muster_error *error);

/* Start from {.size = sizeof(muster_gradient)}. */
typedef struct muster_gradient {
    size_t size;
    const char *name;
    const float *values;
    size_t count;        /* Of values: a whole dense tensor, or id_count rows. */
    const uint64_t *ids; /* For a table. The rows of an id that repeats are summed. */
    size_t id_count;
    double learning_rate; /* For this update, instead of the optimiser's, if it is not 0. */
} muster_gradient;

/* Ends this worker's step, with any number of gradients, each name at most once.
 *
 * Synchronously, it waits until the step has been applied. What a worker leaves out counts as zero
 * in the mean. A push that comes after its step has gone on without it succeeds, but is not
 * counted. Asynchronously, it is applied at once, and then waits until this worker leads the
 * slowest by no more than the staleness.
 *
 * If it would make a weight or the optimiser's state infinite, it gives MUSTER_INVALID_ARGUMENT. */
MUSTER_API muster_status muster_parameters_push(muster_parameters *parameters,
                                                const muster_gradient *gradients, size_t count,
                                                muster_error *error);

/* Start from {.size = sizeof(muster_weights)}. */
typedef struct muster_weights {
    size_t size;
    const char *name;
    float *values;
    size_t count; /* The whole tensor's. */
} muster_weights;

/* Reads dense tensors. After a failure their values are unspecified. */
MUSTER_API muster_status muster_parameters_pull(muster_parameters *parameters,
                                                const muster_weights *weights, size_t count,
                                                muster_error *error);

/* Reads rows, in the order of the ids, which may repeat. `count` is id_count times the width. */
MUSTER_API muster_status muster_parameters_look_up(muster_parameters *parameters, const char *name,
                                                   const uint64_t *ids, size_t id_count,
                                                   float *values, size_t count,
                                                   muster_error *error);

/* Overwrites rows at once, outside any step, and leaves the optimiser's state as it is. Of an id
 * that repeats, the last row stays. Like initial values, they are on the servers' disks when the
 * call returns. If one server refuses, the others may have set their rows. */
MUSTER_API muster_status muster_parameters_set_rows(muster_parameters *parameters, const char *name,
                                                    const uint64_t *ids, size_t id_count,
                                                    const float *values, size_t count,
                                                    muster_error *error);

/* Waits until every server has a checkpoint of all that it has applied. Servers without a state
 * directory give MUSTER_FAILED_PRECONDITION. */
MUSTER_API muster_status muster_parameters_checkpoint(muster_parameters *parameters,
                                                      muster_error *error);

/* Set `size` before asking. */
typedef struct muster_parameters_status {
    size_t size;
    uint64_t step; /* How many are behind this worker. One that joins late starts above 0. */
    int32_t servers;
    int32_t contributors; /* To the step of its last push: the fewest that any server counted. */
    int32_t was_counted;  /* That push was, by every server. */
    int32_t losses;       /* How often it has heard that a restarted server lost steps; */
    uint64_t first_lost_step; /* and which, the last time. Steps count from 1. */
    uint64_t last_lost_step;
} muster_parameters_status;

/* As of the last call. It asks no server. */
MUSTER_API muster_status muster_parameters_get_status(const muster_parameters *parameters,
                                                      muster_parameters_status *out,
                                                      muster_error *error);

#endif
