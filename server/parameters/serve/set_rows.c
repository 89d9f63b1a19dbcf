#include "server/parameters/serve/set_rows.h"

#include <pthread.h>

#include "common/base/buffer.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/packing.h"
#include "server/parameters/core/push.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/slice.h"
#include "server/parameters/serve/checkpointer.h"
#include "server/parameters/serve/checkpoints.h"
#include "server/parameters/serve/lost_steps.h"
#include "server/parameters/serve/request_checks.h"
#include "server/parameters/serve/server_state.h"

struct row_update {
    uint64_t number;
    struct shard_revision revisions[SHARDS][2];
};

/* Numbers the update, and records each shard's revisions before and after. The caller holds the
 * mutex. */
static void begin_update(struct parameter_server *server, struct row_update *update)
{
    update->number = ++server->update_numbers;
    EACH_OWN_SHARD (shard, server) {
        update->revisions[shard->index][0] = shard_revision(shard);
        update->revisions[shard->index][1] =
            lost_steps_revision_of_rows(server, shard, update->number);
    }
}

/* Links the push's rows into one list for each shard, keeping their order. */
static void chain_by_shard(const struct push *push, struct row_gradient *chains[SHARDS])
{
    struct row_gradient *gradients = push->gradients.memory;
    for (size_t i = push->gradient_count; i-- > 0;) {
        gradients[i].next = chains[gradients[i].slice->shard];
        chains[gradients[i].slice->shard] = &gradients[i];
    }
}

static bool pack_rows(const struct worker_connection *connection, const struct row_gradient *chain,
                      uint32_t shard, const struct shard_revision revisions[2], struct buffer *to)
{
    if (chain == NULL)
        return rows_pack(shard, NULL, revisions, to);
    const struct request_target *target = connection->push.targets.memory;
    const struct row_gradient *gradients = connection->push.gradients.memory;
    struct slice *record =
        slice_new(&target->definition->message, shard, &connection->server->budget);
    if (record == NULL)
        return false;
    slice_omit_state(record);
    bool is_whole = true;
    for (const struct row_gradient *gradient = chain; is_whole && gradient != NULL;
         gradient = gradient->next) {
        size_t row;
        is_whole = slice_find_or_make(record, target->ids[gradient - gradients], true, &row,
                                      NULL) == MUSTER_OK;
        if (is_whole)
            slice_write(record, row, gradient->values);
    }
    is_whole = is_whole && rows_pack(shard, record, revisions, to);
    slice_free(record);
    return is_whole;
}

static muster_status store(struct worker_connection *connection, const struct row_update *update,
                           muster_error *error)
{
    struct parameter_server *server = connection->server;
    struct row_gradient *chains[SHARDS] = {NULL};
    struct buffer packed = {0};
    struct checkpoint_writer writer;
    const muster_status status = checkpointer_prepare_addition(server, error);
    if (status != MUSTER_OK)
        return status;
    chain_by_shard(&connection->push, chains);
    checkpoint_writer_begin(&writer, &server->checkpoints, server->shard_set.lineage);
    for (uint32_t i = (uint32_t)server->own.first; i < server->own.end; i++)
        checkpoint_writer_add(&writer, &packed,
                              pack_rows(connection, chains[i], i, update->revisions[i], &packed));
    buffer_fini(&packed);
    return checkpoint_writer_commit(&writer, false, error);
}

static void install(struct worker_connection *connection, const struct row_update *update)
{
    struct parameter_server *server = connection->server;
    const struct row_gradient *gradients = connection->push.gradients.memory;
    pthread_mutex_lock(&server->mutex);
    for (const struct row_gradient *gradient = gradients;
         gradient < gradients + connection->push.gradient_count; gradient++) {
        slice_write(gradient->slice, gradient->row, gradient->values);
        server->shard_set.shards[gradient->slice->shard]->changes++;
    }
    lost_steps_count_rows(server, update->number);
    pthread_mutex_unlock(&server->mutex);
}

muster_status set_rows_handle(struct worker_connection *connection, muster_error *error)
{
    struct parameter_server *server = connection->server;
    const Muster__V1__ParameterRequest *request = connection->request;
    if (request->n_items != 1 || request->items[0]->width == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "rows are set in one table at a time");
    pthread_mutex_lock(&server->disk_mutex);
    pthread_mutex_lock(&server->mutex);
    muster_status status = request_check_layout(connection, error);
    if (status == MUSTER_OK)
        status = request_prepare_push(connection, error);
    const bool has_rows = status == MUSTER_OK && connection->push.gradient_count > 0;
    struct row_update update = {0};
    if (has_rows)
        begin_update(server, &update);
    pthread_mutex_unlock(&server->mutex);

    if (has_rows && server->options.state != NULL)
        status = store(connection, &update, error);
    if (has_rows && status == MUSTER_OK)
        install(connection, &update);
    pthread_mutex_unlock(&server->disk_mutex);
    return status;
}
