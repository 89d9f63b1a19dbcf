/* Keeping weights and moments finite.
 *
 * A worker commits a push only when every server has prepared it, so a refusal here changes nothing
 * anywhere. Preparing is thus a promise, which must hold whatever becomes of the other pushes that
 * are prepared. Nearly always, bounds on the gradients and on each slice show that no mean and no
 * order of those pushes can overflow, and no weight is read. If they do not, the push is risky, and
 * its update is worked out on copies:
 *
 * - Synchronously, both alone and with the others of its step, since any of those may be withdrawn.
 * - Asynchronously, only while no other push is prepared; and the next waits for this one. */
#include "server/parameters/serve/parts.h"

#include <math.h>
#include <string.h>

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

/* All of a table's ids may be the same, and then their rows add up. */
static void measure(struct worker_connection *connection)
{
    struct update_bounds *bounds = connection->push.bounds;
    const struct request_target *targets = connection->targets.memory;
    memset(bounds, 0, sizeof connection->push.bounds);
    for (const struct request_target *target = targets; target < targets + connection->target_count;
         target++) {
        const Muster__V1__TableOptimizer *optimizer = &target->definition->optimizer;
        const double rate =
            target->learning_rate != 0 ? target->learning_rate : optimizer->learning_rate;
        const double gradient =
            magnitude_value(connection->peak) * (double)MAX(target->id_count, 1);
        widen(&bounds[optimizer->kind], &(struct update_bounds){1, gradient, rate, rate});
        bounds[optimizer->kind].count = 1;
    }
}

static void combine(struct worker_connection *const *pushers, size_t count,
                    struct update_bounds bounds[KINDS])
{
    for (size_t kind = 0; kind < KINDS; kind++) {
        bounds[kind] = (struct update_bounds){0};
        for (size_t i = 0; i < count; i++)
            widen(&bounds[kind], &pushers[i]->push.bounds[kind]);
        if (!pushers[0]->server->is_asynchronous)
            bounds[kind].count = 1;
    }
}

static bool is_within(const struct worker_connection *connection,
                      const struct update_bounds bounds[KINDS])
{
    const struct index_range own = connection->server->own;
    const struct request_target *targets = connection->targets.memory;
    for (const struct request_target *target = targets; target < targets + connection->target_count;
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

/* The attendant, and those whose pushes may be applied with or before its own, in the order of
 * sums. */
static size_t find_pushers(const struct worker_connection *connection,
                           struct worker_connection **pushers)
{
    const struct parameter_server *server = connection->server;
    size_t count = 0;
    for (size_t i = 0; i < server->worker_table.count; i++) {
        struct worker_connection *other = server->worker_table.workers[i]->connection;
        if (other == NULL)
            continue;
        const struct push *push = &other->push;
        const bool is_unapplied = push->state == PUSH_PREPARED ||
                                  (push->state == PUSH_WAITING && !server->is_asynchronous);
        if (other == connection ||
            (is_unapplied && (server->is_asynchronous || push->step == connection->push.step)))
            pushers[count++] = other;
    }
    return count;
}

muster_status overflow_check_push(struct worker_connection *connection, muster_error *error)
{
    struct worker_connection *pushers[LIMIT_PARAMETER_WORKERS] = {connection};
    struct update_bounds bounds[KINDS];
    const size_t count = find_pushers(connection, pushers);
    const uint64_t shards = progress_shards_due(connection);
    measure(connection);
    combine(pushers, count, bounds);
    connection->push.is_risky = shards != 0 && !is_within(connection, bounds);
    bool is_any_risky = false;
    for (size_t i = 0; i < count; i++)
        is_any_risky |= pushers[i]->push.is_risky;
    if (!is_any_risky || shards == 0)
        return MUSTER_OK;

    if (connection->server->is_asynchronous && count > 1)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "a push that might overflow must be checked and applied by itself");
    const muster_status status = push_try(&connection, 1, shards, error);
    return status == MUSTER_OK && count > 1 ? push_try(pushers, count, shards, error) : status;
}

bool overflow_would_occur(struct worker_connection *const *pushers, size_t count, uint64_t shards)
{
    struct update_bounds bounds[KINDS];
    combine(pushers, count, bounds);
    for (size_t i = 0; i < count; i++) {
        if (!is_within(pushers[i], bounds))
            return push_try(pushers, count, shards, NULL) != MUSTER_OK;
    }
    return false;
}
