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

/* A worker's handle on the parameter servers. */
typedef struct muster_parameters muster_parameters;

/* How the servers apply pushes. */
enum {
    /* A step is the mean of one push from each worker. */
    MUSTER_PARAMETERS_SYNCHRONOUS = 1,
    /* Each push is applied by itself, as it comes. */
    MUSTER_PARAMETERS_ASYNCHRONOUS = 2
};

/* The options of muster_parameters_open. Start from {.size = sizeof(muster_parameters_options)}.
 * Zero means the default. The first worker sets the mode, the staleness and the step timeout, and
 * one that gives others is refused. */
typedef struct muster_parameters_options {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* MUSTER_PARAMETERS_SYNCHRONOUS, which is the default, or MUSTER_PARAMETERS_ASYNCHRONOUS. */
    int64_t mode;
    /* In asynchronous mode, by how many pushes a worker may lead the slowest. */
    int64_t staleness;
    /* How long the others wait for a worker that is alive; 5 minutes by default. */
    int64_t step_timeout_ms;
    /* How long one call waits for servers that are away; 10 minutes by default. */
    int64_t timeout_ms;
} muster_parameters_options;

/* Connects to every server. The node must be a worker in a job with servers, and must outlive the
 * handle. It may have one at a time. Options may be NULL. On failure *out is NULL. */
MUSTER_API muster_status muster_parameters_open(muster_node *node,
                                                const muster_parameters_options *options,
                                                muster_parameters **out, muster_error *error);

/* Frees the handle, after which no step waits for this worker. If it is the last worker, or has
 * pushed asynchronously, this waits for a checkpoint. The last worker also fails the job if a
 * server died with steps that it had not stored. muster_node_finish does the same for a handle that
 * is still open. Accepts NULL. */
MUSTER_API void muster_parameters_free(muster_parameters *parameters);

/* The kinds of optimiser. */
enum {
    /* Stochastic gradient descent, with optional momentum. */
    MUSTER_OPTIMIZER_SGD = 1,
    /* Adam, in which every row that has had a gradient moves at every update. */
    MUSTER_OPTIMIZER_ADAM = 2,
    /* Adam, in which only the rows that were pushed move. */
    MUSTER_OPTIMIZER_LAZY_ADAM = 3,
    /* Follow the regularised leader. */
    MUSTER_OPTIMIZER_FTRL = 4
};

/* How the servers update a tensor or a table. Start from {.size = sizeof(muster_optimizer)}. Zero
 * means the default. A field that the kind does not have must be zero. */
typedef struct muster_optimizer {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* A MUSTER_OPTIMIZER_ value. The default is SGD. */
    int32_t kind;
    /* Set this to state a beta1 of 0. */
    int32_t has_beta1;
    /* The learning rate, which is required. */
    double learning_rate;
    /* SGD's momentum; 0 by default. */
    double momentum;
    /* The decay of the first moment in both Adams; 0.9 by default. */
    double beta1;
    /* The decay of the second moment in both Adams; 0.999 by default. */
    double beta2;
    /* The term that keeps the divisor above zero in both Adams; 1e-8 by default. */
    double epsilon;
    /* FTRL's L1 regularisation; 0 by default. */
    double l1;
    /* FTRL's L2 regularisation; 0 by default. */
    double l2;
    /* The value at which FTRL's accumulator starts; 0.1 by default. */
    double initial_accumulator;
} muster_optimizer;

/* Makes a tensor of `count` elements, unless there is one of that name: the first caller's values
 * win, in every shard. Every worker calls this before it uses the name. A count or an optimiser
 * that differs from the first caller's gives MUSTER_ALREADY_EXISTS. A tensor that lacks shards
 * gives MUSTER_DATA_LOSS. Once any call has returned that error, calling this function fills in the
 * missing shards. */
MUSTER_API muster_status muster_parameters_init_dense(muster_parameters *parameters,
                                                      const char *name, const float *values,
                                                      size_t count,
                                                      const muster_optimizer *optimizer,
                                                      muster_error *error);

/* The shape and initial values of an embedding table. Start from {.size = sizeof(muster_table)}. A
 * row takes no memory until it is written. Until then its values depend only on the seed and its
 * id. */
typedef struct muster_table {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* Every id must be below this. With 0, any id will do. */
    uint64_t rows;
    /* How many elements a row has, from 1 to 65,536. */
    uint64_t width;
    /* The seed of the rows' initial values. */
    uint64_t seed;
    /* Initial values are uniform between -init_scale and init_scale. */
    double init_scale;
} muster_table;

/* Makes an embedding table, by the rules of muster_parameters_init_dense. */
MUSTER_API muster_status muster_parameters_init_table(muster_parameters *parameters,
                                                      const char *name, const muster_table *table,
                                                      const muster_optimizer *optimizer,
                                                      muster_error *error);

/* The gradient of one tensor or table. Start from {.size = sizeof(muster_gradient)}. */
typedef struct muster_gradient {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The name of the tensor or table. */
    const char *name;
    /* The gradient's elements. */
    const float *values;
    /* How many values there are: those of a whole dense tensor, or of `id_count` rows. */
    size_t count;
    /* For a table, the id of each row. The rows of an id that repeats are summed. */
    const uint64_t *ids;
    /* How many ids there are. */
    size_t id_count;
    /* If not 0, this replaces the optimiser's learning rate for this update. */
    double learning_rate;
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

/* A dense tensor to read. Start from {.size = sizeof(muster_weights)}. */
typedef struct muster_weights {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The tensor's name. */
    const char *name;
    /* Where the elements go. */
    float *values;
    /* The number of elements in the whole tensor. */
    size_t count;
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

/* Overwrites rows at once, outside any step, and leaves the optimiser's state as it is. If an id
 * repeats, its last row stays. Like initial values, the rows are on the servers' disks when the
 * call returns. If one server refuses, the others may have set their rows. */
MUSTER_API muster_status muster_parameters_set_rows(muster_parameters *parameters, const char *name,
                                                    const uint64_t *ids, size_t id_count,
                                                    const float *values, size_t count,
                                                    muster_error *error);

/* Waits until every server has a checkpoint of all that it has applied. Servers without a state
 * directory give MUSTER_FAILED_PRECONDITION. */
MUSTER_API muster_status muster_parameters_checkpoint(muster_parameters *parameters,
                                                      muster_error *error);

/* Where a worker stands with the servers. Set `size` before asking. */
typedef struct muster_parameters_status {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* How many steps this worker has passed. A worker that joins late starts above 0. */
    uint64_t step;
    /* How many servers there are. */
    int32_t servers;
    /* How many workers contributed to the step of this worker's last push. It is the fewest that
     * any server counted. */
    int32_t contributors;
    /* Whether every server counted this worker's last push. */
    int32_t was_counted;
    /* How often this worker has heard that a restarted server lost steps. */
    int32_t losses;
    /* The first step that was lost in the latest loss. Steps count from 1. */
    uint64_t first_lost_step;
    /* The last step that was lost in the latest loss. */
    uint64_t last_lost_step;
} muster_parameters_status;

/* Gives the status as of the last call. It asks no server. */
MUSTER_API muster_status muster_parameters_get_status(const muster_parameters *parameters,
                                                      muster_parameters_status *out,
                                                      muster_error *error);

#endif
