#include "server/parameters/core/push.h"

#include <inttypes.h>
#include <math.h>
#include <muster/parameters.h>
#include <string.h>

/* Gradients are summed SUM_FLOATS elements at a time, so that the sum stays in the L1 cache. */
enum {
    SUM_FLOATS = 2048,
    MOST_ARRAYS = 3 /* The weights, and two arrays of state for Adam or FTRL. */
};

/* Records each table's row count, or with `goes_back` truncates the table to it, so that a refusal
 * leaves no rows behind. */
static void mark_rows(const struct push *push, struct index_range own, bool goes_back)
{
    const struct request_target *targets = push->targets.memory;
    for (size_t i = 0; i < push->target_count; i++) {
        for (size_t shard = own.first; targets[i].id_count > 0 && shard < own.end; shard++) {
            struct slice *slice = targets[i].slices[shard];
            if (goes_back)
                slice_truncate(slice, slice->rows_before);
            slice->rows_before = slice->row_count;
        }
    }
}

void push_unprepare(const struct push *push, struct index_range own)
{
    mark_rows(push, own, true);
}

muster_status push_prepare(struct push *push, struct index_range own, struct memory_budget *budget,
                           muster_error *error)
{
    const struct request_target *targets = push->targets.memory;
    push->gradient_count = 0;
    for (size_t i = 0; i < push->target_count; i++)
        push->gradient_count += targets[i].rows;
    muster_status status = budget_block_grow(
        &push->gradients, push->gradient_count * sizeof(struct row_gradient), budget, false, error);
    if (status != MUSTER_OK)
        return status;

    mark_rows(push, own, false);
    struct row_gradient *gradient = push->gradients.memory;
    for (const struct request_target *target = targets; target < targets + push->target_count;
         target++) {
        const float *values = target->values;
        for (size_t row = 0; row < target->rows; row++, gradient++) {
            *gradient = (struct row_gradient){.slice = target_slice(target, row), .values = values};
            status = slice_find_or_make(gradient->slice, target_id(target, row), false,
                                        &gradient->row, error);
            if (status != MUSTER_OK) {
                push_unprepare(push, own);
                return error_wrap(error, status, "make a row of \"%s\"", target->definition->name);
            }
            values += gradient->slice->width;
        }
    }
    return MUSTER_OK;
}

/* One walk over the rows that some pushes change. */
struct update_pass {
    struct push *const *pushes;
    size_t count;
    uint64_t shards;
    bool is_trial; /* The pass works on copies, and records the first overflow. */
    muster_error overflow;
};

static void note_overflow(struct update_pass *pass, const struct slice *slice, size_t number,
                          size_t element, bool is_weight)
{
    const Muster__V1__TableDefinition *definition = &slice->definition.message;
    const struct index_range shard = {slice->shard, slice->shard + 1};
    const bool is_dense = slice_is_dense(slice);
    error_set(&pass->overflow, MUSTER_INVALID_ARGUMENT,
              "\"%s\": the step would make %s %s %" PRIu64
              " infinite; lower the learning rate, or clip the gradients",
              definition->name, is_weight ? "the value of" : "the optimiser's state for",
              is_dense ? "element" : "row",
              is_dense ? elements_of_shards(definition->count, shard).first + element
                       : slice_row(slice, number)->id);
}

/* Updates a copy of part of a row. An element that was not finite before, as in a checkpoint of an
 * earlier release, does not count as an overflow. */
static void try_run(struct update_pass *pass, const struct slice *slice, size_t number,
                    size_t first, const float *gradient, size_t count)
{
    float copy[MOST_ARRAYS * SUM_FLOATS];
    const float *weights = slice_weights(slice, number) + first;
    const size_t arrays = slice->row_floats / slice->width;
    for (size_t i = 0; i < arrays; i++)
        memcpy(copy + i * SUM_FLOATS, weights + i * slice->width, count * sizeof *copy);
    if (optimizer_update_apply(&slice->update, copy, SUM_FLOATS, gradient, count) <
        MAGNITUDE_INFINITE)
        return;
    for (size_t at = 0; at < count && pass->overflow.status == MUSTER_OK; at++) {
        bool was_finite = true;
        bool is_finite = true;
        for (size_t i = 0; i < arrays; i++) {
            was_finite &= isfinite(weights[i * slice->width + at]) != 0;
            is_finite &= isfinite(copy[i * SUM_FLOATS + at]) != 0;
        }
        if (was_finite && !is_finite)
            note_overflow(pass, slice, number, first + at, !isfinite(copy[at]));
    }
}

static void apply_run(struct slice *slice, size_t number, size_t first, const float *gradient,
                      size_t count)
{
    const uint32_t peak = optimizer_update_apply(
        &slice->update, slice_weights(slice, number) + first, slice->width, gradient, count);
    slice->peak = MAX(slice->peak, peak);
}

/* Updates the row with the mean of its gradients, and clears its list of them. */
static void update_row(struct update_pass *pass, struct slice *slice, size_t number)
{
    struct slice_row *row = slice_row(slice, number);
    const struct row_gradient *first = row->gradients;
    row->gradients = NULL;
    if (first != NULL && first->next == NULL && pass->count == 1 && !pass->is_trial) {
        apply_run(slice, number, 0, first->values, slice->width);
        return;
    }
    float sum[SUM_FLOATS];
    for (size_t done = 0; done < slice->width; done += SUM_FLOATS) {
        const size_t count = MIN(slice->width - done, SUM_FLOATS);
        memset(sum, 0, count * sizeof *sum);
        for (const struct row_gradient *gradient = first; gradient != NULL;
             gradient = gradient->next)
            gradient_add(sum, gradient->values + done, count);
        gradient_divide(sum, (float)pass->count, count);
        if (pass->is_trial)
            try_run(pass, slice, number, done, sum, count);
        else
            apply_run(slice, number, done, sum, count);
    }
}

typedef void slice_action(struct update_pass *pass, struct slice *slice,
                          const struct request_target *target);

static void for_each_slice(struct update_pass *pass, slice_action *act)
{
    for (size_t i = 0; i < pass->count; i++) {
        const struct request_target *targets = pass->pushes[i]->targets.memory;
        for (size_t j = 0; j < pass->pushes[i]->target_count; j++) {
            for (uint64_t left = pass->shards; left != 0; left &= left - 1)
                act(pass, targets[j].slices[__builtin_ctzll(left)], &targets[j]);
        }
    }
}

static bool moves_all_rows(const struct slice *slice)
{
    return slice->definition.optimizer.kind == MUSTER_OPTIMIZER_ADAM;
}

/* Begins a slice's update. It runs even for slices that got no gradient, so that Adam counts the
 * same updates in every shard. */
static void begin_update(struct update_pass *pass, struct slice *slice,
                         const struct request_target *target)
{
    if (slice->is_due)
        return;
    slice->is_due = true;
    slice->update = optimizer_update_of(&slice->definition.optimizer, target->learning_rate,
                                        slice->updates + 1);
    if (pass->is_trial)
        return;
    slice->updates++;
    if (slice_is_dense(slice) || moves_all_rows(slice))
        slice->peak = 0;
}

static void begin_overridden(struct update_pass *pass, struct slice *slice,
                             const struct request_target *target)
{
    if (target->learning_rate != 0)
        begin_update(pass, slice, target);
}

static void end_update(struct update_pass *pass, struct slice *slice,
                       const struct request_target *target UNUSED)
{
    for (size_t row = 0; slice->is_due && moves_all_rows(slice) && row < slice->row_count; row++)
        update_row(pass, slice, row);
    slice->is_due = false;
}

static void run_pass(struct update_pass *pass)
{
    struct push *const *pushes = pass->pushes;
    for_each_slice(pass, begin_overridden);
    for_each_slice(pass, begin_update);
    /* Link the gradients backwards, so that each row's list is in the order of the pushes. */
    for (size_t i = pass->count; i-- > 0;) {
        struct row_gradient *gradients = pushes[i]->gradients.memory;
        for (size_t j = pushes[i]->gradient_count; j-- > 0;) {
            struct slice_row *row = slice_row(gradients[j].slice, gradients[j].row);
            gradients[j].next = row->gradients;
            row->gradients = gradients[j].slice->is_due ? &gradients[j] : NULL;
        }
    }
    for_each_slice(pass, end_update);
    for (size_t i = 0; i < pass->count; i++) {
        const struct row_gradient *gradients = pushes[i]->gradients.memory;
        for (const struct row_gradient *gradient = gradients;
             gradient < gradients + pushes[i]->gradient_count; gradient++) {
            if (slice_row(gradient->slice, gradient->row)->gradients != NULL)
                update_row(pass, gradient->slice, gradient->row);
        }
    }
}

void push_apply(struct push *const *pushes, size_t count, uint64_t shards)
{
    run_pass(&(struct update_pass){.pushes = pushes, .count = count, .shards = shards});
}

muster_status push_try(struct push *const *pushes, size_t count, uint64_t shards,
                       muster_error *error)
{
    struct update_pass pass = {
        .pushes = pushes, .count = count, .shards = shards, .is_trial = true};
    run_pass(&pass);
    return pass.overflow.status == MUSTER_OK ? MUSTER_OK : error_copy(error, &pass.overflow);
}
