#include "server/federation/core/model_step.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/tensor/elements.h"

enum {
    /* How many elements are handled at a time, so that the working set stays in the cache. */
    BLOCK = 16384
};

enum slot {
    SLOT_FIRST_MOMENT,
    SLOT_SECOND_MOMENT,
    SLOT_REMAINDER,
    SLOT_COUNT
};

static const char *const slot_names[] = {"first_moment", "second_moment", "remainder"};

/* A run of one tensor's elements, and room to work on them. */
struct block {
    const struct tensor_spec *spec;
    uint64_t first;
    size_t count;
    double raw[BLOCK];
    double values[BLOCK];
    double slots[SLOT_COUNT][BLOCK];
};

static const struct tensor_spec *find_slot(const struct model *state, enum slot slot)
{
    return state != NULL ? layout_find(&state->layout, slot_names[slot]) : NULL;
}

/* A slot that the state lacks reads as zeros. */
static muster_status read_slot(const struct model *state, enum slot slot, struct block *block,
                               muster_error *error)
{
    const struct tensor_spec *stored = find_slot(state, slot);
    if (stored != NULL)
        return model_read_elements(state, stored, block->spec->first + block->first, block->count,
                                   block->slots[slot], error);
    memset(block->slots[slot], 0, block->count * sizeof(double));
    return MUSTER_OK;
}

/* An infinite moment would freeze its weight for ever, so it is refused. */
static muster_status write_slot(struct model *state, enum slot slot, const struct block *block,
                                muster_error *error)
{
    const double *values = block->slots[slot];
    const size_t flaw = elements_find_flaw(MUSTER_F64, values, block->count);
    if (flaw < block->count)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "in the optimiser's state: element %" PRIu64 " of tensor \"%s\" is %s",
                         block->first + flaw, block->spec->name,
                         elements_name_flaw(MUSTER_F64, &values[flaw]));
    const uint64_t place = (block->spec->first + block->first) * sizeof(double);
    return model_write_bytes(state, find_slot(state, slot)->offset + place, values,
                             block->count * sizeof(double), error);
}

static muster_status write_elements(struct model *model, const struct block *block,
                                    muster_error *error)
{
    const size_t size = dtype_size(block->spec->dtype);
    return model_write_bytes(model, block->spec->offset + block->first * size, block->raw,
                             block->count * size, error);
}

/* Computes a power by squaring. Maths libraries differ in the last bit of pow(), and all servers
 * must get the same bytes. */
static double power(double base, uint32_t exponent)
{
    double result = 1;
    for (; exponent > 0; exponent /= 2) {
        result *= exponent % 2 == 1 ? base : 1;
        base *= base;
    }
    return result;
}

/* Applies the plan's optimiser to a block. The mean's distance from the model stands for the
 * gradient, as in Reddi et al., "Adaptive Federated Optimization" (2021). Adam corrects its bias,
 * as in Kingma and Ba (2015). */
static void optimize(const struct plan_optimizer *optimizer, uint32_t step,
                     const double *restrict sums, double weight, struct block *block)
{
    const struct plan_optimizer o = *optimizer;
    const size_t count = block->count;
    double *values = block->values;
    double *first = block->slots[SLOT_FIRST_MOMENT];
    double *second = block->slots[SLOT_SECOND_MOMENT];
    if (o.kind == PLAN_AVERAGE) {
        for (size_t i = 0; i < count; i++)
            values[i] = (1 - o.learning_rate) * values[i] + o.learning_rate * (sums[i] / weight);
    } else if (o.kind == PLAN_MOMENTUM) {
        for (size_t i = 0; i < count; i++) {
            first[i] = o.momentum * first[i] + (sums[i] / weight - values[i]);
            values[i] += o.learning_rate * first[i];
        }
    } else {
        const double rate = o.learning_rate / (1 - power(o.beta1, step));
        const double scale = 1 / (1 - power(o.beta2, step));
        for (size_t i = 0; i < count; i++) {
            const double change = sums[i] / weight - values[i];
            first[i] = o.beta1 * first[i] + (1 - o.beta1) * change;
            second[i] = o.beta2 * second[i] + (1 - o.beta2) * change * change;
            values[i] += rate * first[i] / (sqrt(second[i] * scale) + o.epsilon);
        }
    }
}

static double round_to(muster_dtype dtype, double value)
{
    uint16_t narrow;
    elements_narrow(dtype, &value, &narrow, 1);
    elements_widen(dtype, &narrow, &value, 1);
    return value;
}

/* Zeroes each remainder that is too large for its element's new value. Call it where new values
 * replace the old ones instead of moving them: the remainder of a much larger old value would swamp
 * the new one, and could make a variance negative. */
static void drop_large_remainders(struct block *block)
{
    double *remainders = block->slots[SLOT_REMAINDER];
    for (size_t i = 0; i < block->count; i++) {
        const double rounded = round_to(block->spec->dtype, block->values[i]);
        if (round_to(block->spec->dtype, rounded + remainders[i]) != rounded ||
            isinf(round_to(block->spec->dtype, block->values[i] + remainders[i])))
            remainders[i] = 0;
    }
}

static bool has_remainder(const struct tensor_spec *spec)
{
    return dtype_is_narrow(spec->dtype) && !spec->is_excluded;
}

/* Rounds `values` to the tensor's type, into `raw`, and updates the remainders. */
static void round_values(struct block *block)
{
    const muster_dtype dtype = block->spec->dtype;
    double *remainders = block->slots[SLOT_REMAINDER];
    const size_t carried = has_remainder(block->spec) ? block->count : 0;
    for (size_t i = 0; i < carried; i++)
        block->values[i] += remainders[i];
    elements_narrow(dtype, block->values, block->raw, block->count);
    elements_widen(dtype, block->raw, remainders, carried);
    for (size_t i = 0; i < carried; i++)
        remainders[i] = block->values[i] - remainders[i];
}

/* Replaces the old elements in `raw` with the new ones. */
static void move_elements(const struct federation_state *state, const double *sums, double weight,
                          struct block *block)
{
    static const struct plan_optimizer plain = {.kind = PLAN_AVERAGE, .learning_rate = 1};
    const struct tensor_spec *spec = block->spec;
    if (!dtype_is_floating(spec->dtype)) {
        for (size_t i = 0; i < block->count; i++)
            block->values[i] = sums[i] / weight;
        elements_add(spec->dtype, block->raw, block->values, block->count);
        return;
    }
    elements_widen(spec->dtype, block->raw, block->values, block->count);
    optimize(spec->is_buffer ? &plain : &state->plan.optimizer, state->optimizer_steps + 1, sums,
             weight, block);
    if (spec->is_buffer && has_remainder(spec))
        drop_large_remainders(block);
    round_values(block);
}

static muster_status step_block(const struct aggregate *aggregate,
                                const struct federation_state *state, struct block *block,
                                const struct candidate *out, muster_error *error)
{
    const struct tensor_spec *spec = block->spec;
    const double weight = aggregate->weights[spec->position];
    muster_status status = model_read_elements(federation_state_latest(state)->model, spec,
                                               block->first, block->count, block->raw, error);
    for (enum slot slot = 0; status == MUSTER_OK && slot < SLOT_COUNT; slot++) {
        if (find_slot(out->moments, slot) != NULL)
            status = read_slot(state->moments, slot, block, error);
    }
    if (status == MUSTER_OK && weight > 0) {
        move_elements(state, aggregate->sums + spec->first + block->first, weight, block);
        status =
            tensor_spec_check(spec, spec->dtype, block->first, block->raw, block->count, error);
    }
    for (enum slot slot = 0; status == MUSTER_OK && slot < SLOT_COUNT; slot++) {
        if (find_slot(out->moments, slot) != NULL)
            status = write_slot(out->moments, slot, block, error);
    }
    return status == MUSTER_OK ? write_elements(out->model, block, error) : status;
}

static muster_status draft_state(const bool has[SLOT_COUNT], uint64_t elements,
                                 const struct state_dir *state_dir, struct model **out,
                                 muster_error *error)
{
    struct layout layout;
    muster_status status = layout_init(&layout, SLOT_COUNT, "", error);
    for (enum slot slot = 0; status == MUSTER_OK && slot < SLOT_COUNT; slot++) {
        if (has[slot])
            status = layout_add(&layout, slot_names[slot], "F64", &elements, 1, error);
    }
    if (status == MUSTER_OK && layout.count > 0)
        status = model_draft(state_dir, &layout, true, out, error);
    layout_fini(&layout);
    return status;
}

muster_status model_step_take(const struct aggregate *aggregate,
                              const struct federation_state *state,
                              const struct state_dir *state_dir, struct candidate *out,
                              muster_error *error)
{
    const struct layout *layout = &federation_state_latest(state)->model->layout;
    bool has[SLOT_COUNT] = {[SLOT_FIRST_MOMENT] = state->plan.optimizer.kind != PLAN_AVERAGE,
                            [SLOT_SECOND_MOMENT] = state->plan.optimizer.kind == PLAN_ADAM};
    for (size_t i = 0; i < layout->count; i++)
        has[SLOT_REMAINDER] |= has_remainder(layout->specs[i]);
    struct block *block = malloc(sizeof *block);
    if (block == NULL)
        return error_no_memory(error);
    muster_status status = model_draft(state_dir, layout, true, &out->model, error);
    if (status == MUSTER_OK)
        status = draft_state(has, layout->elements, state_dir, &out->moments, error);
    for (size_t i = 0; i < layout->count; i++) {
        block->spec = layout->specs[i];
        for (block->first = 0; status == MUSTER_OK && block->first < block->spec->count;
             block->first += BLOCK) {
            block->count = (size_t)MIN(block->spec->count - block->first, BLOCK);
            status = step_block(aggregate, state, block, out, error);
        }
    }
    free(block);
    return status;
}

static muster_status replace_block(const struct candidate *candidate, const struct model *weights,
                                   const struct tensor_spec *given, struct block *block,
                                   muster_error *error)
{
    const bool is_carried = has_remainder(block->spec);
    muster_status status =
        model_read_elements(weights, given, block->first, block->count, block->raw, error);
    if (status == MUSTER_OK && is_carried)
        status = read_slot(candidate->moments, SLOT_REMAINDER, block, error);
    if (status != MUSTER_OK)
        return status;
    if (is_carried || given->dtype != block->spec->dtype) {
        elements_widen(given->dtype, block->raw, block->values, block->count);
        if (is_carried)
            drop_large_remainders(block);
        round_values(block);
    }
    if (is_carried)
        status = write_slot(candidate->moments, SLOT_REMAINDER, block, error);
    return status == MUSTER_OK ? write_elements(candidate->model, block, error) : status;
}

muster_status model_step_replace(const struct candidate *candidate, const struct model *weights,
                                 muster_error *error)
{
    struct block *block = malloc(sizeof *block);
    if (block == NULL)
        return error_no_memory(error);
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < weights->layout.count; i++) {
        const struct tensor_spec *given = weights->layout.specs[i];
        block->spec = layout_find(&candidate->model->layout, given->name);
        for (block->first = 0; status == MUSTER_OK && block->first < given->count;
             block->first += BLOCK) {
            block->count = (size_t)MIN(given->count - block->first, BLOCK);
            status = replace_block(candidate, weights, given, block, error);
        }
    }
    free(block);
    return status;
}

muster_status model_step_keep_remainders(const struct federation_state *state,
                                         const struct state_dir *state_dir, struct model **out,
                                         muster_error *error)
{
    const struct tensor_spec *stored = find_slot(state->moments, SLOT_REMAINDER);
    *out = NULL;
    if (stored == NULL)
        return MUSTER_OK;
    const muster_status status = draft_state((const bool[SLOT_COUNT]){[SLOT_REMAINDER] = true},
                                             stored->count, state_dir, out, error);
    return status == MUSTER_OK ? model_copy_range(state->moments, stored->offset, *out, 0,
                                                  tensor_spec_bytes(stored), error)
                               : status;
}
