#include "server/federation/core/aggregate.h"

#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/tensor/elements.h"

enum {
    /* How many elements are handled at a time, so that the working set stays in the cache. */
    BLOCK = 16384
};

struct aggregate_scratch {
    double raw[BLOCK];
    double base[BLOCK];
    double values[BLOCK];
};

muster_status aggregate_reset(struct aggregate *aggregate, const struct layout *layout,
                              muster_error *error)
{
    if (aggregate->scratch == NULL || aggregate->elements != layout->elements ||
        aggregate->tensors != layout->count) {
        aggregate_fini(aggregate);
        aggregate->sums = malloc((layout->elements + 1) * sizeof(double));
        aggregate->weights = malloc((layout->count + 1) * sizeof(double));
        aggregate->scratch = malloc(sizeof *aggregate->scratch);
        aggregate->elements = layout->elements;
        aggregate->tensors = layout->count;
    }
    if (aggregate->sums == NULL || aggregate->weights == NULL || aggregate->scratch == NULL) {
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
    free(aggregate->scratch);
    *aggregate = (struct aggregate){0};
}

static muster_status load(struct aggregate_scratch *scratch, const struct model *base,
                          const struct model *update, const struct tensor_spec *given,
                          uint64_t first, size_t count, muster_error *error)
{
    const bool is_integer = !dtype_is_floating(given->dtype);
    muster_status status = model_read_elements(update, given, first, count, scratch->raw, error);
    if (status == MUSTER_OK && is_integer)
        status = model_read_elements(base, layout_find(&base->layout, given->name), first, count,
                                     scratch->base, error);
    if (status == MUSTER_OK && is_integer)
        elements_subtract(given->dtype, scratch->raw, given->dtype, scratch->base, scratch->values,
                          count);
    else if (status == MUSTER_OK)
        elements_widen(given->dtype, scratch->raw, scratch->values, count);
    return status;
}

static void accumulate(double *restrict sums, const double *restrict values, size_t count,
                       double weight, bool is_first)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = is_first ? weight * values[i] : sums[i] + weight * values[i];
}

muster_status aggregate_add(struct aggregate *aggregate, const struct model *base,
                            const struct model *update, double weight, muster_error *error)
{
    for (size_t i = 0; i < update->layout.count; i++) {
        const struct tensor_spec *given = update->layout.specs[i];
        const struct tensor_spec *spec = layout_find(&base->layout, given->name);
        for (uint64_t done = 0; !spec->is_excluded && done < spec->count; done += BLOCK) {
            const size_t count = (size_t)MIN(spec->count - done, BLOCK);
            const muster_status status =
                load(aggregate->scratch, base, update, given, done, count, error);
            if (status != MUSTER_OK)
                return status;
            accumulate(aggregate->sums + spec->first + done, aggregate->scratch->values, count,
                       weight, aggregate->weights[spec->position] == 0);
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
    /* Make one call for each run of adjacent tensors that are averaged. */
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
