#include "server/parameters/serve/layout.h"

#include <muster/job.h>
#include <muster/kv.h>
#include <muster/node.h>
#include <pthread.h>
#include <string.h>

#include "client/pairing/pairing.h"
#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/slice.h"
#include "server/parameters/serve/acceptor.h"
#include "server/parameters/serve/expected_workers.h"
#include "server/parameters/serve/lost_steps.h"
#include "server/parameters/serve/parameter_server.h"
#include "server/parameters/serve/rebalance.h"
#include "server/parameters/serve/server_state.h"
#include "server/parameters/serve/steps.h"

static void log_postponement(const struct rebalance *rebalance)
{
    log_write(rebalance->server->options.log, LOG_LEVEL_WARNING,
              "parameters: the change of size waits, because server %d cannot store its new shards",
              rebalance->failed_rank);
}

/* Moves the shards to their servers. *servers gets how many of the first ranks have shards. If a
 * new server cannot store its shards, those are the servers from before the scale-out. */
static muster_status divide(struct rebalance *rebalance, int32_t *servers, muster_error *error)
{
    muster_status status = rebalance_gather(rebalance, false, error);
    if (status == MUSTER_OK)
        status = rebalance_agree_on_lineage(rebalance, error);
    if (status == MUSTER_OK)
        status = rebalance_move_shards(rebalance, error);
    *servers = rebalance->size;
    if (status != MUSTER_OK || rebalance->failed_rank < 0)
        return status;

    uint64_t before = 0;
    for (int32_t rank = 0; rank < rebalance->size; rank++)
        before = MAX(before, rebalance->inventories[rank].last_server_count);
    if (before > 0 && before < (uint64_t)rebalance->size) {
        log_postponement(rebalance);
        *servers = (int32_t)before;
        status = rebalance_gather(rebalance, rebalance->rank >= *servers, error);
        if (status == MUSTER_OK)
            status = rebalance_move_shards(rebalance, error);
    }
    if (status != MUSTER_OK || rebalance->failed_rank < 0)
        return status;
    return error_blame(
        error, MUSTER_RESOURCE_EXHAUSTED,
        rebalance->failed_rank == rebalance->rank ? MUSTER_REASON_NONE : MUSTER_REASON_PEER_ABORTED,
        rebalance->failed_rank, "server %d cannot store its shards", rebalance->failed_rank);
}

static muster_status take_up_shards(const struct rebalance *rebalance, int32_t servers,
                                    muster_error *error)
{
    struct parameter_server *server = rebalance->server;
    const struct index_range own = rebalance->rank < servers
                                       ? shards_of_server(rebalance->rank, servers)
                                       : (struct index_range){0};
    size_t empty = 0;
    for (uint32_t i = (uint32_t)own.first; i < own.end; i++) {
        struct shard **shard = &server->shard_set.shards[i];
        if (*shard == NULL && (*shard = shard_new(i)) == NULL)
            return error_no_memory(error);
        empty += (*shard)->changes == 0;
        LIST_EACH (struct slice, slice, &(*shard)->slices, in_shard)
            slice->ticket = 0;
    }
    bool has_model = false;
    bool are_all_new = true;
    uint64_t furthest_step = 0;
    for (int32_t rank = 0; rank < rebalance->size; rank++) {
        const struct shard_inventory *inventory = &rebalance->inventories[rank];
        has_model |= inventory->lineage != 0;
        are_all_new &= inventory->last_server_count == 0;
    }
    for (uint32_t i = 0; i < SHARDS; i++)
        furthest_step = MAX(furthest_step, rebalance_best_step(rebalance, i));
    if (empty > 0 && has_model)
        log_write(server->options.log, LOG_LEVEL_WARNING,
                  "parameters: no server has a copy of %zu of this one's shards", empty);
    pthread_mutex_lock(&server->mutex);
    server->own = own;
    server->updates = server->update_numbers = 0;
    server->lost_steps.furthest_step = furthest_step;
    server->lost_steps.are_all_new = are_all_new;
    pthread_mutex_unlock(&server->mutex);
    return MUSTER_OK;
}

/* A server without --state stores nothing, so the spare copies on other servers are the only safe
 * ones. */
static bool may_drop_spares(const struct rebalance *rebalance, int32_t servers)
{
    for (int32_t rank = 0; rank < servers; rank++) {
        if (!rebalance->inventories[rank].has_state && rebalance->server->options.state != NULL)
            return false;
    }
    return true;
}

static muster_status begin_serving(const struct rebalance *rebalance, int32_t servers,
                                   muster_error *error)
{
    struct parameter_server *server = rebalance->server;
    const struct server_record record = {rebalance->inventories[0].nonce, server->server_id,
                                         servers};
    muster_keys *unconfirmed = NULL;
    muster_status status =
        server->has_listed_workers ? MUSTER_OK : expected_workers_refresh(server, true, error);
    if (status == MUSTER_OK)
        status = muster_kv_list(server->node, PARAMETER_UNCONFIRMED_PREFIX, &unconfirmed, error);
    if (status != MUSTER_OK)
        return status;
    server->has_listed_workers = true;
    server->last_server_count = servers;
    server->published_rank = rebalance->rank;
    server->counters.shards = index_range_size(server->own);

    pthread_mutex_lock(&server->mutex);
    server->layout = record.layout;
    server->keeps_spares = !may_drop_spares(rebalance, servers);
    server->spares_due_ms = clock_now_ms() + LIMIT_SPARE_SHARD_MS;
    pthread_cond_broadcast(&server->background_wakeup);
    for (size_t i = 0; i < unconfirmed->count; i++) {
        struct push_range pushes;
        if (parameter_unconfirmed_parse(unconfirmed->keys[i], &pushes))
            lost_steps_skip_pushes(server, pushes);
    }
    steps_review(server);
    pthread_mutex_unlock(&server->mutex);
    muster_keys_free(unconfirmed);
    return server_record_publish(server->node, rebalance->rank, record, error);
}

muster_status parameter_server_resume(struct parameter_server *server, muster_node *node,
                                      muster_comm *world, bool *is_postponed, muster_error *error)
{
    struct rebalance rebalance = {.server = server, .world = world};
    int32_t servers = 0;
    muster_status status = server->node == NULL ? acceptor_start(server, node, error) : MUSTER_OK;
    pthread_mutex_lock(&server->disk_mutex);
    if (status == MUSTER_OK)
        status = divide(&rebalance, &servers, error);
    if (status == MUSTER_OK)
        status = take_up_shards(&rebalance, servers, error);
    if (status == MUSTER_OK && rebalance.rank < servers)
        status = begin_serving(&rebalance, servers, error);
    pthread_mutex_unlock(&server->disk_mutex);
    *is_postponed = servers < rebalance.size;
    return status == MUSTER_OK ? status : error_wrap(error, status, "divide the parameters");
}

struct self_search {
    const char *node_id;
    bool is_staying;
};

static void look_for_self(const muster_colleague *colleague, void *context)
{
    struct self_search *search = context;
    search->is_staying |=
        !colleague->is_departing && strcmp(colleague->node_id, search->node_id) == 0;
}

muster_status parameter_server_hand_over(struct parameter_server *server, muster_comm *world,
                                         bool *is_postponed, muster_error *error)
{
    struct rebalance rebalance = {.server = server, .world = world};
    struct self_search search = {muster_node_id(server->node)};
    parameter_server_suspend(server);
    muster_status status = muster_node_list_colleagues(server->node, look_for_self, &search, error);
    pthread_mutex_lock(&server->disk_mutex);
    if (status == MUSTER_OK)
        status = rebalance_gather(&rebalance, !search.is_staying, error);
    if (status == MUSTER_OK)
        status = rebalance_move_shards(&rebalance, error);
    *is_postponed = status == MUSTER_OK && rebalance.failed_rank >= 0;
    if (*is_postponed)
        log_postponement(&rebalance);
    pthread_mutex_lock(&server->mutex);
    for (int32_t rank = 0; status == MUSTER_OK && !*is_postponed && rank < rebalance.size; rank++) {
        if (!search.is_staying && !rebalance.inventories[rank].takes_no_shards)
            server->own = (struct index_range){0};
    }
    pthread_mutex_unlock(&server->mutex);
    pthread_mutex_unlock(&server->disk_mutex);
    return status == MUSTER_OK ? status : error_wrap(error, status, "hand over the parameters");
}

muster_status parameter_server_check_handed_over(struct parameter_server *server,
                                                 muster_error *error)
{
    size_t held = 0;
    pthread_mutex_lock(&server->mutex);
    EACH_OWN_SHARD (shard, server) {
        held += shard->slices.count > 0;
    }
    pthread_mutex_unlock(&server->mutex);
    if (held == 0)
        return MUSTER_OK;
    return error_set(error, MUSTER_DATA_LOSS,
                     "it was removed before it could hand over %zu shards of the parameters; %s",
                     held,
                     server->options.state != NULL
                         ? "to bring them back, scale out and start it with the same --state"
                         : "without --state, they are lost");
}
