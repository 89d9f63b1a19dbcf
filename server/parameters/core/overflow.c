#include "server/parameters/core/overflow.h"

#include <math.h>
#include <muster/parameters.h>
#include <string.h>

#include "server/parameters/core/optimizer.h"

enum {
    KINDS = MUSTER_OPTIMIZER_FTRL + 1
};

static void widen(struct update_bounds *bounds, const struct update_bounds *by)
{
    if (by->count == 0)
        return;
    bounds->least_rate =
        bounds->count == 0 ? by->least_rate : fmin(bounds->least_rate, by->least_rate);
    bounds->most_rate = fmax(bounds->most_rate, by->most_rate);
    bounds->gradient += by->gradient;
    bounds->count += by->count;
}

/* Sets the push's bounds. A push may name the same row with all of its ids, in which case their
 * gradients add up. */
static void measure(struct push *push)
{
    struct update_bounds *bounds = push->bounds;
    const struct request_target *targets = push->targets.memory;
    memset(bounds, 0, sizeof push->bounds);
    for (const struct request_target *target = targets; target < targets + push->target_count;
         target++) {
        const Muster__V1__TableOptimizer *optimizer = &target->definition->optimizer;
        const double rate =
            target->learning_rate != 0 ? target->learning_rate : optimizer->learning_rate;
        const double gradient = magnitude_value(push->peak) * (double)MAX(target->id_count, 1);
        widen(&bounds[optimizer->kind],
              &(struct update_bounds){
                  .count = 1, .gradient = gradient, .least_rate = rate, .most_rate = rate});
        bounds[optimizer->kind].count = 1;
    }
}

static void combine(const struct push_group *group, struct update_bounds bounds[KINDS])
{
    for (size_t kind = 0; kind < KINDS; kind++) {
        bounds[kind] = (struct update_bounds){0};
        for (size_t i = 0; i < group->count; i++)
            widen(&bounds[kind], &group->pushes[i]->bounds[kind]);
        if (!group->is_asynchronous)
            bounds[kind].count = 1;
    }
}

static bool is_within(const struct push *push, struct index_range own,
                      const struct update_bounds bounds[KINDS])
{
    const struct request_target *targets = push->targets.memory;
    for (const struct request_target *target = targets; target < targets + push->target_count;
         target++) {
        const Muster__V1__TableOptimizer *optimizer = &target->definition->optimizer;
        uint32_t peak = 0;
        for (size_t shard = own.first; shard < own.end; shard++)
            peak = MAX(peak, target->slices[shard]->peak);
        if (!updates_stay_finite(optimizer, &bounds[optimizer->kind], magnitude_value(peak)))
            return false;
    }
    return true;
}

muster_status overflow_check_push(struct push *push, const struct push_group *group,
                                  muster_error *error)
{
    struct update_bounds bounds[KINDS];
    measure(push);
    combine(group, bounds);
    push->is_risky = group->shards != 0 && !is_within(push, group->own, bounds);

    bool is_any_risky = false;
    for (size_t i = 0; i < group->count; i++)
        is_any_risky |= group->pushes[i]->is_risky;
    if (!is_any_risky || group->shards == 0)
        return MUSTER_OK;
    if (group->is_asynchronous && group->count > 1)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "a push that might overflow must be checked and applied by itself");
    const muster_status status = push_try(&push, 1, group->shards, error);
    return status == MUSTER_OK && group->count > 1
               ? push_try(group->pushes, group->count, group->shards, error)
               : status;
}

bool overflow_would_occur(const struct push_group *group)
{
    struct update_bounds bounds[KINDS];
    combine(group, bounds);
    for (size_t i = 0; i < group->count; i++) {
        if (!is_within(group->pushes[i], group->own, bounds))
            return push_try(group->pushes, group->count, group->shards, NULL) != MUSTER_OK;
    }
    return false;
}
