#include "server/parameters/serve/request_checks.h"

#include <inttypes.h>

#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/optimizer.h"
#include "server/parameters/core/push.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/slice.h"
#include "server/parameters/serve/server_state.h"

muster_status request_check_layout(const struct worker_connection *connection, muster_error *error)
{
    const uint64_t layout = connection->server->layout;
    if (layout == 0 || layout != connection->request->layout)
        return error_set(error, MUSTER_UNAVAILABLE, "the servers are scaling or recovering");
    if (connection->worker == NULL && connection->request->kind != KIND(HELLO))
        return error_set(error, MUSTER_UNAVAILABLE, "the link has not said hello");
    return MUSTER_OK;
}

static muster_status find_slices(const struct parameter_server *server,
                                 const Muster__V1__ParameterItem *item,
                                 struct request_target *target, muster_error *error)
{
    EACH_OWN_SHARD (shard, server) {
        struct slice *slice = target->slices[shard->index] = shard_find(shard, item->name);
        if (slice == NULL)
            return error_set(error, MUSTER_DATA_LOSS,
                             "shard %u does not have it. A server came back without its "
                             "checkpoints; initialise the name again to go on",
                             shard->index);
        target->definition = &slice->definition;
        if (item->count != slice->definition.message.count ||
            item->width != slice->definition.message.width ||
            (slice_is_dense(slice) && item->rows != 0))
            return error_set(error, MUSTER_INVALID_ARGUMENT, "it has another shape");
    }
    target->id_count = item->rows;
    target->rows = item->width != 0 ? item->rows : index_range_size(server->own);
    target->first_shard = server->own.first;
    target->learning_rate = item->learning_rate;
    target->count = item->width != 0
                        ? item->rows * item->width
                        : index_range_size(elements_of_shards(item->count, server->own));
    return parameter_check_rate(item->learning_rate, error);
}

static muster_status check_contents(const struct worker_connection *connection,
                                    const struct request_target *target, muster_error *error)
{
    const struct index_range own = connection->server->own;
    for (size_t i = 0; i < target->id_count; i++) {
        const uint32_t shard = shard_of_row(target->ids[i]);
        if (shard < own.first || shard >= own.end)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "row %" PRIu64 " is another server's",
                             target->ids[i]);
    }
    const muster_status status =
        definition_check_ids(target->definition, target->ids, target->id_count, error);
    return status == MUSTER_OK && connection->push.peak >= MAGNITUDE_INFINITE
               ? parameter_check_values(target->values, target->count, error)
               : status;
}

/* A read's values come after its ids, where a push's would be. The reply's payload begins there. */
muster_status request_find_targets(struct worker_connection *connection, muster_error *error)
{
    const Muster__V1__ParameterRequest *request = connection->request;
    struct request_target *targets = connection->push.targets.memory;
    size_t ids = 0;
    size_t values = 0;
    connection->push.target_count = request->n_items;
    for (size_t i = 0; i < request->n_items; i++) {
        const muster_status status =
            find_slices(connection->server, request->items[i], &targets[i], error);
        if (status != MUSTER_OK)
            return error_wrap(error, status, "\"%.200s\"", request->items[i]->name);
        ids += targets[i].id_count;
        values += targets[i].count;
    }
    const size_t read_bytes = request->kind == KIND(READ) ? values * sizeof(float) : 0;
    if (connection->reply_bytes != read_bytes ||
        connection->payload_bytes + read_bytes != ids * sizeof(uint64_t) + values * sizeof(float))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the frames do not fit the items");

    uint64_t *next_id = connection->payload.memory;
    float *next_value = (float *)(next_id + ids);
    for (struct request_target *target = targets; target < targets + request->n_items; target++) {
        target->ids = next_id;
        target->values = next_value;
        next_id += target->id_count;
        next_value += target->count;
        if (check_contents(connection, target, error) != MUSTER_OK)
            return error_wrap(error, MUSTER_INVALID_ARGUMENT, "\"%s\"", target->definition->name);
    }
    return MUSTER_OK;
}

muster_status request_prepare_push(struct worker_connection *connection, muster_error *error)
{
    struct parameter_server *server = connection->server;
    const muster_status status = request_find_targets(connection, error);
    return status == MUSTER_OK
               ? push_prepare(&connection->push, server->own, &server->budget, error)
               : status;
}
