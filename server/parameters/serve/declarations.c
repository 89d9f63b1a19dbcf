#include "server/parameters/serve/declarations.h"

#include <pthread.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/optimizer.h"
#include "server/parameters/core/packing.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/slice.h"
#include "server/parameters/serve/checkpointer.h"
#include "server/parameters/serve/checkpoints.h"
#include "server/parameters/serve/request_checks.h"
#include "server/parameters/serve/server_state.h"
#include "server/parameters/serve/steps.h"

/* Sets a bit in *shards for each shard that should get the request's values. */
static muster_status find_needs(const struct worker_connection *connection, uint64_t *shards,
                                muster_error *error)
{
    const Muster__V1__ParameterRequest *request = connection->request;
    *shards = 0;
    if (definition_check(request->definition, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    EACH_OWN_SHARD (shard, connection->server) {
        const struct slice *slice = shard_find(shard, request->definition->name);
        if (slice == NULL && shard->slices.count >= LIMIT_TENSORS)
            return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                             "it has the limit of %d tensors and tables", LIMIT_TENSORS);
        const bool is_final = slice != NULL && (shard->index == 0 || slice_is_used(slice));
        const bool is_alike =
            slice != NULL &&
            definition_compare(&slice->definition, request->definition, error) == MUSTER_OK;
        if (is_final && !is_alike)
            return MUSTER_ALREADY_EXISTS;
        if (request->kind == KIND(FILL) && slice != NULL && slice->ticket > request->ticket)
            return error_set(error, MUSTER_UNAVAILABLE, "another worker has claimed the name");
        if (!is_final && (!is_alike || request->overwrites))
            *shards |= 1ULL << shard->index;
    }
    return MUSTER_OK;
}

muster_status declarations_probe(struct worker_connection *connection, muster_error *error)
{
    uint64_t shards;
    const muster_status status = find_needs(connection, &shards, error);
    connection->reply.needs_values = shards != 0;
    connection->reply.is_committed = connection->server->own.first == 0 && (shards & 1) == 0;
    EACH_OWN_SHARD (shard, connection->server) {
        const struct slice *slice =
            status == MUSTER_OK ? shard_find(shard, connection->request->definition->name) : NULL;
        connection->reply.is_used |= slice != NULL && slice_is_used(slice);
    }
    return status;
}

static bool is_claimed_by_another(const struct worker_connection *connection, const char *name)
{
    LIST_EACH (const struct worker_connection, other, &connection->server->connections, in_server) {
        if (other != connection && strcmp(other->claim, name) == 0)
            return true;
    }
    return false;
}

muster_status declarations_claim(struct worker_connection *connection, muster_error *error)
{
    struct parameter_server *server = connection->server;
    if (definition_check(connection->request->definition, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    const char *name = connection->request->definition->name;
    const int64_t hold_ms = clock_now_ms() + LIMIT_PARAMETER_HOLD_MS;
    while (is_claimed_by_another(connection, name) &&
           thread_condition_wait(&server->connection_wakeup, &server->mutex, hold_ms))
        continue;
    const muster_status status = request_check_layout(connection, error);
    connection->reply.is_pending = is_claimed_by_another(connection, name);
    if (status == MUSTER_OK && !connection->reply.is_pending) {
        TEXT_COPY(connection->claim, name);
        connection->reply.ticket = ++server->tickets;
    }
    return status;
}

static muster_status check_fill(const struct worker_connection *connection, uint64_t *shards,
                                muster_error *error)
{
    const struct parameter_server *server = connection->server;
    const Muster__V1__TableDefinition *definition = connection->request->definition;
    muster_status status = request_check_layout(connection, error);
    if (status == MUSTER_OK)
        status = find_needs(connection, shards, error);
    if (status != MUSTER_OK)
        return status;
    if (server->own.first == 0 && strcmp(connection->claim, definition->name) != 0)
        return error_set(error, MUSTER_UNAVAILABLE, "the claim on the name has lapsed");
    const size_t count = definition->width == 0
                             ? index_range_size(elements_of_shards(definition->count, server->own))
                             : 0;
    if (connection->payload_bytes != count * sizeof(float))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the frames do not fit the tensor");
    return connection->push.peak >= MAGNITUDE_INFINITE
               ? parameter_check_values(connection->payload.memory, count, error)
               : MUSTER_OK;
}

static muster_status make_slice(const struct worker_connection *connection, uint32_t shard,
                                struct slice **out, muster_error *error)
{
    struct parameter_server *server = connection->server;
    const Muster__V1__TableDefinition *definition = connection->request->definition;
    struct slice *slice = *out = slice_new(definition, shard, &server->budget);
    if (slice == NULL)
        return error_no_memory(error);
    slice->ticket = connection->request->ticket;
    if (!slice_is_dense(slice))
        return MUSTER_OK;
    const muster_status status = slice_reserve(slice, 1, false, error);
    if (status != MUSTER_OK)
        return status;
    const size_t before = index_range_size(
        elements_of_shards(definition->count, (struct index_range){server->own.first, shard}));
    float *weights = slice_append(slice, 0);
    memcpy(weights, (const float *)connection->payload.memory + before,
           slice->width * sizeof(float));
    memset(weights + slice->width, 0, (slice->row_floats - slice->width) * sizeof(float));
    slice_raise_peak(slice, weights, slice->width);
    return MUSTER_OK;
}

/* A shard gets a revision before its first step, so that workers notice if it is lost even then. */
static struct shard_revision first_revision(const struct parameter_server *server)
{
    return (struct shard_revision){server->layout};
}

static muster_status store(struct parameter_server *server, struct slice *const *slices,
                           muster_error *error)
{
    struct buffer packed = {0};
    struct checkpoint_writer writer;
    const muster_status status = checkpointer_prepare_addition(server, error);
    if (status != MUSTER_OK)
        return status;
    checkpoint_writer_begin(&writer, &server->checkpoints, server->shard_set.lineage);
    for (size_t i = 0; i < SHARDS; i++) {
        if (slices[i] != NULL)
            checkpoint_writer_add(&writer, &packed,
                                  slice_pack(slices[i], first_revision(server), &packed));
    }
    buffer_fini(&packed);
    return checkpoint_writer_commit(&writer, false, error);
}

static muster_status install(struct parameter_server *server, struct slice **slices,
                             muster_error *error)
{
    bool is_whole = true;
    pthread_mutex_lock(&server->mutex);
    EACH_OWN_SHARD (shard, server) {
        struct slice *slice = slices[shard->index];
        const struct slice *former =
            slice != NULL ? shard_find(shard, slice->definition.name) : NULL;
        if (slice == NULL || (former != NULL && slice_is_used(former)))
            continue;
        /* Waiting pushes may point into the slice that is about to be replaced. */
        if (former != NULL)
            steps_withdraw_all(server);
        slices[shard->index] = NULL;
        is_whole &= shard_add_slice(shard, slice);
        shard->changes++;
        if (shard->revision_count == 0)
            shard_revise(shard, first_revision(server));
    }
    server->changes++;
    pthread_mutex_unlock(&server->mutex);
    return is_whole ? MUSTER_OK : error_no_memory(error);
}

/* No worker can see the tensor until it is on the disk. Steps go on meanwhile. */
muster_status declarations_fill(struct worker_connection *connection, muster_error *error)
{
    struct parameter_server *server = connection->server;
    if (!connection->request->has_values)
        return MUSTER_OK;
    uint64_t shards = 0;
    pthread_mutex_lock(&server->disk_mutex);
    pthread_mutex_lock(&server->mutex);
    muster_status status = check_fill(connection, &shards, error);
    pthread_mutex_unlock(&server->mutex);

    struct slice *slices[SHARDS] = {NULL};
    for (uint32_t i = 0; status == MUSTER_OK && i < SHARDS; i++) {
        if ((shards >> i & 1) != 0)
            status = make_slice(connection, i, &slices[i], error);
    }
    if (status == MUSTER_OK && shards != 0 && server->options.state != NULL)
        status = store(server, slices, error);
    if (status == MUSTER_OK && shards != 0)
        status = install(server, slices, error);
    pthread_mutex_unlock(&server->disk_mutex);
    for (size_t i = 0; i < SHARDS; i++)
        slice_free(slices[i]);
    return status;
}
