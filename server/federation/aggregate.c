#include "server/federation/aggregate.h"

#include <inttypes.h>
#include <math.h>
#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "common/tensor/elements.h"

enum {
    BLOCK = 16384, /* Elements at a time, so that all of this stays in the cache. */
    MOST_MOMENTS = 2
};

struct aggregate_room {
    double raw[BLOCK];
    double values[BLOCK];
    double moments[MOST_MOMENTS][BLOCK];
};

muster_status aggregate_reset(struct aggregate *aggregate, const struct layout *layout,
                              muster_error *error)
{
    if (aggregate->room == NULL || aggregate->elements != layout->elements ||
        aggregate->tensors != layout->count) {
        aggregate_fini(aggregate);
        aggregate->sums = malloc((layout->elements + 1) * sizeof(double));
        aggregate->weights = malloc((layout->count + 1) * sizeof(double));
        aggregate->room = malloc(sizeof *aggregate->room);
        aggregate->elements = layout->elements;
        aggregate->tensors = layout->count;
    }
    if (aggregate->sums == NULL || aggregate->weights == NULL || aggregate->room == NULL) {
        aggregate_fini(aggregate);
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "out of memory for the model's sum, which takes %.0f MiB",
                         (double)layout->elements * sizeof(double) / MIB);
    }
    memset(aggregate->weights, 0, layout->count * sizeof(double));
    return MUSTER_OK;
}

void aggregate_fini(struct aggregate *aggregate)
{
    free(aggregate->sums);
    free(aggregate->weights);
    free(aggregate->room);
    *aggregate = (struct aggregate){0};
}

static muster_status load(struct aggregate_room *room, const struct model *model,
                          const struct tensor_spec *spec, uint64_t first, size_t count,
                          muster_error *error)
{
    const size_t size = dtype_size(spec->dtype);
    const muster_status status =
        model_read(model, spec->offset + first * size, room->raw, count * size, error);
    if (status == MUSTER_OK)
        elements_widen(spec->dtype, room->raw, room->values, count);
    return status;
}

static void accumulate(double *restrict sums, const double *restrict values, size_t count,
                       double weight, bool is_first)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = is_first ? weight * values[i] : sums[i] + weight * values[i];
}

muster_status aggregate_add(struct aggregate *aggregate, const struct layout *layout,
                            const struct model *update, double weight, muster_error *error)
{
    for (size_t i = 0; i < update->layout.count; i++) {
        const struct tensor_spec *given = update->layout.specs[i];
        const struct tensor_spec *spec = layout_find(layout, given->name);
        for (uint64_t done = 0; !spec->is_excluded && done < spec->count; done += BLOCK) {
            const size_t count = (size_t)MIN(spec->count - done, BLOCK);
            const muster_status status = load(aggregate->room, update, given, done, count, error);
            if (status != MUSTER_OK)
                return status;
            accumulate(aggregate->sums + spec->first + done, aggregate->room->values, count, weight,
                       aggregate->weights[spec->position] == 0);
        }
        aggregate->weights[spec->position] += spec->is_excluded ? 0 : weight;
    }
    return MUSTER_OK;
}

muster_status aggregate_combine(struct aggregate *aggregate, const struct layout *layout,
                                muster_comm *world, muster_error *error)
{
    if (muster_comm_size(world) <= 1)
        return MUSTER_OK;
    muster_status status = MUSTER_OK;
    /* One call for each run of tensors that are averaged. */
    for (size_t i = 0; status == MUSTER_OK && i < layout->count; i++) {
        double *run = aggregate->sums + layout->specs[i]->first;
        uint64_t count = 0;
        for (; i < layout->count && !layout->specs[i]->is_excluded; i++) {
            if (aggregate->weights[i] == 0)
                memset(run + count, 0, layout->specs[i]->count * sizeof(double));
            count += layout->specs[i]->count;
        }
        if (count > 0)
            status = muster_allreduce(world, run, run, count, MUSTER_F64, MUSTER_SUM, error);
    }
    return status == MUSTER_OK ? muster_allreduce(world, aggregate->weights, aggregate->weights,
                                                  layout->count, MUSTER_F64, MUSTER_SUM, error)
                               : status;
}

/* The mean's distance from the model stands for the gradient, as in Reddi et al., "Adaptive
 * Federated Optimization" (2021). Adam corrects its bias, as in Kingma and Ba (2015). */
static void optimize(const struct plan_optimizer *optimizer, uint32_t step,
                     const double *restrict sums, double weight, struct aggregate_room *room,
                     size_t count)
{
    const struct plan_optimizer o = *optimizer;
    double *values = room->values;
    double *first = room->moments[0];
    double *second = room->moments[1];
    if (o.kind == PLAN_AVERAGE) {
        for (size_t i = 0; i < count; i++)
            values[i] = (1 - o.learning_rate) * values[i] + o.learning_rate * (sums[i] / weight);
    } else if (o.kind == PLAN_MOMENTUM) {
        for (size_t i = 0; i < count; i++) {
            first[i] = o.momentum * first[i] + (sums[i] / weight - values[i]);
            values[i] += o.learning_rate * first[i];
        }
    } else {
        const double rate = o.learning_rate / (1 - pow(o.beta1, step));
        const double scale = 1 / (1 - pow(o.beta2, step));
        for (size_t i = 0; i < count; i++) {
            const double change = sums[i] / weight - values[i];
            first[i] = o.beta1 * first[i] + (1 - o.beta1) * change;
            second[i] = o.beta2 * second[i] + (1 - o.beta2) * change * change;
            values[i] += rate * first[i] / (sqrt(second[i] * scale) + o.epsilon);
        }
    }
}

struct stepping {
    struct aggregate *aggregate;
    const struct ledger *ledger;
    const struct model *old;
    struct candidate *out;
    size_t moment_count;
};

static muster_status move_moments(const struct stepping *at, uint64_t first, size_t count,
                                  bool is_out, muster_error *error)
{
    muster_status status = MUSTER_OK;
    for (size_t k = 0; status == MUSTER_OK && k < at->moment_count; k++) {
        double *block = at->aggregate->room->moments[k];
        const uint64_t offset = (k * at->old->layout.elements + first) * sizeof(double);
        if (is_out)
            status = model_write(at->out->moments, offset, block, count * sizeof(double), error);
        else if (at->ledger->moments != NULL)
            status = model_read(at->ledger->moments, offset, block, count * sizeof(double), error);
        else
            memset(block, 0, count * sizeof(double));
    }
    return status;
}

static muster_status step_block(const struct stepping *at, const struct tensor_spec *spec,
                                uint64_t first, size_t count, muster_error *error)
{
    static const struct plan_optimizer plain = {PLAN_AVERAGE, 1};
    struct aggregate_room *room = at->aggregate->room;
    const double weight = at->aggregate->weights[spec->position];
    const size_t size = dtype_size(spec->dtype);
    muster_status status = load(room, at->old, spec, first, count, error);
    if (status == MUSTER_OK)
        status = move_moments(at, spec->first + first, count, false, error);
    if (status == MUSTER_OK && weight > 0) {
        optimize(dtype_is_floating(spec->dtype) ? &at->ledger->plan.optimizer : &plain,
                 at->ledger->optimizer_steps + 1, at->aggregate->sums + spec->first + first, weight,
                 room, count);
        elements_narrow(spec->dtype, room->values, room->raw, count);
        status = model_check_piece(spec, first, room->raw, count, error);
    }
    /* An infinite moment would hold its weight still for ever. */
    for (size_t k = 0; status == MUSTER_OK && k < at->moment_count; k++) {
        const size_t flaw = elements_find_flaw(MUSTER_F64, room->moments[k], count);
        if (flaw < count)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "in the optimiser's state: element %" PRIu64 " of tensor \"%s\" is %s",
                             first + flaw, spec->name,
                             elements_name_flaw(MUSTER_F64, &room->moments[k][flaw]));
    }
    if (status == MUSTER_OK)
        status = move_moments(at, spec->first + first, count, true, error);
    return status == MUSTER_OK ? model_write(at->out->model, spec->offset + first * size, room->raw,
                                             count * size, error)
                               : status;
}

static muster_status draft_moments(const struct stepping *at, const struct workshop *workshop,
                                   muster_error *error)
{
    struct layout layout;
    muster_status status = layout_init(&layout, MOST_MOMENTS, "", error);
    for (size_t k = 0; status == MUSTER_OK && k < at->moment_count; k++)
        status = layout_add(&layout, k == 0 ? "first_moment" : "second_moment", "F64",
                            &at->old->layout.elements, 1, error);
    if (status == MUSTER_OK && at->moment_count > 0)
        status = model_draft(workshop, &layout, true, &at->out->moments, error);
    layout_fini(&layout);
    return status;
}

muster_status aggregate_step(struct aggregate *aggregate, const struct ledger *ledger,
                             const struct workshop *workshop, struct candidate *out,
                             muster_error *error)
{
    static const size_t moment_counts[] = {[PLAN_MOMENTUM] = 1, [PLAN_ADAM] = 2};
    const struct stepping at = {aggregate, ledger, ledger_latest(ledger)->model, out,
                                moment_counts[ledger->plan.optimizer.kind]};
    muster_status status = model_draft(workshop, &at.old->layout, true, &out->model, error);
    if (status == MUSTER_OK)
        status = draft_moments(&at, workshop, error);
    for (size_t i = 0; i < at.old->layout.count; i++) {
        const struct tensor_spec *spec = at.old->layout.specs[i];
        for (uint64_t done = 0; status == MUSTER_OK && done < spec->count; done += BLOCK)
            status = step_block(&at, spec, done, (size_t)MIN(spec->count - done, BLOCK), error);
    }
    return status;
}
