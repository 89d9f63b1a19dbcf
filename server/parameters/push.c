/* From pushes to new weights. Preparing makes every row and term that applying needs, so that a
 * step allocates nothing and cannot stop halfway. */
#include "server/parameters/parts.h"

#include <string.h>

/* A sum of this many floats stays in the nearest cache. */
enum {
    SUM_FLOATS = 2048
};

/* So that a refusal leaves no rows behind. */
static void mark_rows(const struct attendant *attendant, bool goes_back)
{
    const struct stretch own = attendant->server->own;
    const struct target *targets = attendant->targets.memory;
    for (size_t i = 0; i < attendant->target_count; i++) {
        for (size_t shard = own.first; targets[i].id_count > 0 && shard < own.end; shard++) {
            struct slice *slice = targets[i].slices[shard];
            if (goes_back)
                slice_truncate(slice, slice->rows_before);
            slice->rows_before = slice->row_count;
        }
    }
}

muster_status push_prepare(struct attendant *attendant, muster_error *error)
{
    struct push *push = &attendant->push;
    const struct target *targets = attendant->targets.memory;
    muster_status status = requests_find_targets(attendant, error);
    push->term_count = 0;
    for (size_t i = 0; status == MUSTER_OK && i < attendant->target_count; i++)
        push->term_count += targets[i].rows;
    if (status == MUSTER_OK)
        status = block_grow(&push->terms, push->term_count * sizeof(struct term),
                            &attendant->server->budget, false, error);
    if (status != MUSTER_OK)
        return status;

    mark_rows(attendant, false);
    struct term *term = push->terms.memory;
    for (const struct target *target = targets; target < targets + attendant->target_count;
         target++) {
        const float *values = target->values;
        for (size_t row = 0; row < target->rows; row++, term++) {
            *term = (struct term){target_slice(target, row), .values = values};
            status = slice_find_or_make(term->slice, target_id(target, row), &term->row, error);
            if (status != MUSTER_OK) {
                mark_rows(attendant, true);
                return error_wrap(error, status, "make a row of \"%s\"", target->definition->name);
            }
            values += term->slice->width;
        }
    }
    return MUSTER_OK;
}

/* With the mean of the row's terms, which it then no longer has. */
static void update_row(struct slice *slice, size_t number, size_t pushes)
{
    struct row *row = slice_row(slice, number);
    const struct term *first = row->terms;
    float *weights = slice_weights(slice, number);
    row->terms = NULL;
    if (first != NULL && first->next == NULL && pushes == 1) {
        update_apply(&slice->update, weights, slice->width, first->values, slice->width);
        return;
    }
    float sum[SUM_FLOATS];
    for (size_t done = 0; done < slice->width; done += SUM_FLOATS) {
        const size_t count = MIN(slice->width - done, SUM_FLOATS);
        memset(sum, 0, count * sizeof *sum);
        for (const struct term *term = first; term != NULL; term = term->next)
            gradient_add(sum, term->values + done, count);
        gradient_divide(sum, (float)pushes, count);
        update_apply(&slice->update, weights + done, slice->width, sum, count);
    }
}

typedef void slice_action(struct slice *slice, const struct target *target, size_t pushes);

static void visit_slices(struct attendant *const *pushers, size_t count, uint64_t shards,
                         slice_action *act)
{
    for (size_t i = 0; i < count; i++) {
        const struct target *targets = pushers[i]->targets.memory;
        for (size_t j = 0; j < pushers[i]->target_count; j++) {
            for (uint64_t left = shards; left != 0; left &= left - 1)
                act(targets[j].slices[__builtin_ctzll(left)], &targets[j], count);
        }
    }
}

/* Also in shards that got no row, so that Adam counts alike in all. */
static void begin_update(struct slice *slice, const struct target *target, size_t pushes UNUSED)
{
    if (!slice->is_due)
        slice->update =
            update_of(&slice->definition.optimizer, target->learning_rate, ++slice->updates);
    slice->is_due = true;
}

static void begin_overridden(struct slice *slice, const struct target *target, size_t pushes)
{
    if (target->learning_rate != 0)
        begin_update(slice, target, pushes);
}

static void end_update(struct slice *slice, const struct target *target UNUSED, size_t pushes)
{
    const bool moves_all = slice->definition.optimizer.kind == MUSTER_OPTIMIZER_ADAM;
    for (size_t row = 0; slice->is_due && moves_all && row < slice->row_count; row++)
        update_row(slice, row, pushes);
    slice->is_due = false;
}

void push_apply(struct attendant *const *pushers, size_t count, uint64_t shards)
{
    visit_slices(pushers, count, shards, begin_overridden);
    visit_slices(pushers, count, shards, begin_update);
    /* Backwards, so that each row's chain is in order. */
    for (size_t i = count; i-- > 0;) {
        struct term *terms = pushers[i]->push.terms.memory;
        for (size_t j = pushers[i]->push.term_count; j-- > 0;) {
            struct row *row = slice_row(terms[j].slice, terms[j].row);
            terms[j].next = row->terms;
            row->terms = terms[j].slice->is_due ? &terms[j] : NULL;
        }
    }
    visit_slices(pushers, count, shards, end_update);
    for (size_t i = 0; i < count; i++) {
        const struct term *terms = pushers[i]->push.terms.memory;
        for (const struct term *term = terms; term < terms + pushers[i]->push.term_count; term++) {
            if (slice_row(term->slice, term->row)->terms != NULL)
                update_row(term->slice, term->row, count);
        }
    }
}
