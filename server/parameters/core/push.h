/* From pushes to new weights. A push is one worker's gradients for one step.
 *
 * Preparing a push makes every row and list entry that applying it needs, so that a step allocates
 * nothing and cannot stop halfway. server/parameters/serve/steps.h explains when a push is prepared
 * and applied. The caller keeps other threads away from the slices during these calls. */
#pragma once

#include "common/base/error.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/optimizer.h"
#include "server/parameters/core/slice.h"

/* One row's gradient, from one push. */
struct row_gradient {
    struct slice *slice;
    size_t row;
    const float *values;
    /* The next gradient of the same row, while a step is being applied. */
    struct row_gradient *next;
};

/* One tensor or table that a request names, once it has been checked. */
struct request_target {
    struct slice *slices[SHARDS]; /* Only the entries for the server's own shards are set. */
    const struct table_definition *definition;
    const uint64_t *ids;
    size_t id_count;
    float *values;
    size_t count;
    double learning_rate;
    /* How many rows the target has. A table has one for each id. A dense tensor has one for each of
     * the server's shards, from `first_shard` on. */
    size_t rows;
    size_t first_shard;
};

static inline struct slice *target_slice(const struct request_target *target, size_t row)
{
    return target
        ->slices[target->id_count > 0 ? shard_of_row(target->ids[row]) : target->first_shard + row];
}

static inline uint64_t target_id(const struct request_target *target, size_t row)
{
    return target->id_count > 0 ? target->ids[row] : 0;
}

enum push_state {
    PUSH_NONE,     /* There is no push, or it was withdrawn. */
    PUSH_PREPARED, /* The push has passed every check, but is not yet committed. */
    PUSH_WAITING,  /* The push is committed, and its worker may not go on yet. */
    PUSH_DONE      /* The worker may go on, and has yet to be told. */
};

struct push {
    enum push_state state;
    uint64_t step;
    int64_t arrived_ms;

    /* The tensors and tables that the request names. A read uses them too, although it pushes
     * nothing. */
    struct budget_block targets; /* An array of struct request_target. */
    size_t target_count;
    uint32_t peak; /* The largest magnitude among the request's values. */

    size_t gradient_count;
    struct budget_block gradients; /* An array of struct row_gradient. */

    /* overflow_check_push sets the fields below. */
    /* Indexed by the kind of optimiser. */
    struct update_bounds bounds[MUSTER_OPTIMIZER_FTRL + 1];
    bool is_risky; /* The bounds did not show that the push keeps everything finite. */
};

/* Makes the rows that the push's targets name, and lists their gradients. `own` is the server's
 * range of shards. A failure leaves no new row behind. */
muster_status push_prepare(struct push *push, struct index_range own, struct memory_budget *budget,
                           muster_error *error);

/* Removes the rows that push_prepare made. Nothing may have changed the slices since. */
void push_unprepare(const struct push *push, struct index_range own);

/* Applies the mean of prepared pushes to the shards whose bits are set. Gradients are summed in the
 * order of the array. */
void push_apply(struct push *const *pushes, size_t count, uint64_t shards);

/* Works out what push_apply would do, on copies. It fails if a weight or a moment would become
 * infinite or NaN. */
muster_status push_try(struct push *const *pushes, size_t count, uint64_t shards,
                       muster_error *error);
