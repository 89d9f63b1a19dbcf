/* Settling which server has which shards: when a world has formed, and before one is resized. */
#include "server/parameters/moves.h"

#include <muster/job.h>
#include <muster/kv.h>
#include <string.h>

#include "common/base/clock.h"

static void log_postponement(const struct assembly *assembly)
{
    log_write(assembly->server->options.log, LOG_LEVEL_WARNING,
              "parameters: the change of size waits, because server %d cannot store its new shards",
              assembly->unable);
}

/* *servers gets how many of the first ranks have shards. If a scale-out cannot be stored, those are
 * the ones that had them before it. */
static muster_status divide(struct assembly *assembly, int32_t *servers, muster_error *error)
{
    muster_status status = assembly_gather(assembly, false, error);
    if (status == MUSTER_OK)
        status = assembly_agree_on_lineage(assembly, error);
    if (status == MUSTER_OK)
        status = assembly_move_shards(assembly, error);
    *servers = assembly->size;
    if (status != MUSTER_OK || assembly->unable < 0)
        return status;

    uint64_t before = 0;
    for (int32_t rank = 0; rank < assembly->size; rank++)
        before = MAX(before, assembly->inventories[rank].served_among);
    if (before > 0 && before < (uint64_t)assembly->size) {
        log_postponement(assembly);
        *servers = (int32_t)before;
        status = assembly_gather(assembly, assembly->rank >= *servers, error);
        if (status == MUSTER_OK)
            status = assembly_move_shards(assembly, error);
    }
    if (status != MUSTER_OK || assembly->unable < 0)
        return status;
    return error_blame(error, MUSTER_RESOURCE_EXHAUSTED,
                       assembly->unable == assembly->rank ? MUSTER_REASON_NONE
                                                          : MUSTER_REASON_PEER_ABORTED,
                       assembly->unable, "server %d cannot store its shards", assembly->unable);
}

static muster_status take_up_shards(const struct assembly *assembly, int32_t servers,
                                    muster_error *error)
{
    struct parameter_server *server = assembly->server;
    const struct stretch own =
        assembly->rank < servers ? shards_of_server(assembly->rank, servers) : (struct stretch){0};
    size_t empty = 0;
    for (uint32_t i = (uint32_t)own.first; i < own.end; i++) {
        struct shard **shard = &server->holdings.shards[i];
        if (*shard == NULL && (*shard = shard_new(i)) == NULL)
            return error_no_memory(error);
        empty += (*shard)->changes == 0;
        LIST_EACH (struct slice, slice, &(*shard)->slices, in_shard)
            slice->ticket = 0;
    }
    bool has_model = false;
    bool are_all_new = true;
    uint64_t furthest_step = 0;
    for (int32_t rank = 0; rank < assembly->size; rank++) {
        const struct inventory *inventory = &assembly->inventories[rank];
        has_model |= inventory->lineage != 0;
        are_all_new &= inventory->served_among == 0;
    }
    for (uint32_t i = 0; i < SHARDS; i++)
        furthest_step = MAX(furthest_step, assembly_best_step(assembly, i));
    if (empty > 0 && has_model)
        log_write(server->options.log, LOG_LEVEL_WARNING,
                  "parameters: no server has a copy of %zu of this one's shards", empty);
    pthread_mutex_lock(&server->mutex);
    server->own = own;
    server->updates = server->update_numbers = 0;
    server->losses.furthest_step = furthest_step;
    server->losses.are_all_new = are_all_new;
    pthread_mutex_unlock(&server->mutex);
    return MUSTER_OK;
}

/* A server without --state stores nothing, so the copies that others have are the only safe ones.
 */
static bool may_drop_spares(const struct assembly *assembly, int32_t servers)
{
    for (int32_t rank = 0; rank < servers; rank++) {
        if (!assembly->inventories[rank].has_state && assembly->server->options.state != NULL)
            return false;
    }
    return true;
}

static muster_status begin_serving(const struct assembly *assembly, int32_t servers,
                                   muster_error *error)
{
    struct parameter_server *server = assembly->server;
    const struct sign sign = {assembly->inventories[0].draw, server->door, servers};
    muster_keys *unconfirmed = NULL;
    muster_status status = server->has_roster ? MUSTER_OK : roster_review(server, true, error);
    if (status == MUSTER_OK)
        status = muster_kv_list(server->node, PARAMETER_UNCONFIRMED_PREFIX, &unconfirmed, error);
    if (status != MUSTER_OK)
        return status;
    server->has_roster = true;
    server->served_among = servers;
    server->posted_rank = assembly->rank;
    server->tallies.shards = stretch_size(server->own);

    pthread_mutex_lock(&server->mutex);
    server->layout = sign.layout;
    server->keeps_spares = !may_drop_spares(assembly, servers);
    server->spares_due_ms = clock_now_ms() + LIMIT_SPARE_SHARD_MS;
    pthread_cond_broadcast(&server->has_chore);
    for (size_t i = 0; i < unconfirmed->count; i++) {
        struct pushes pushes;
        if (parameter_unconfirmed_parse(unconfirmed->keys[i], &pushes))
            losses_skip_pushes(server, pushes);
    }
    steps_review(server);
    pthread_mutex_unlock(&server->mutex);
    muster_keys_free(unconfirmed);
    return sign_post(server->node, assembly->rank, sign, error);
}

muster_status parameter_server_convene(struct parameter_server *server, muster_node *node,
                                       muster_comm *world, bool *is_postponed, muster_error *error)
{
    struct assembly assembly = {server, world};
    int32_t servers = 0;
    muster_status status = server->node == NULL ? door_open(server, node, error) : MUSTER_OK;
    pthread_mutex_lock(&server->disk);
    if (status == MUSTER_OK)
        status = divide(&assembly, &servers, error);
    if (status == MUSTER_OK)
        status = take_up_shards(&assembly, servers, error);
    if (status == MUSTER_OK && assembly.rank < servers)
        status = begin_serving(&assembly, servers, error);
    pthread_mutex_unlock(&server->disk);
    *is_postponed = servers < assembly.size;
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
    struct assembly assembly = {server, world};
    struct self_search search = {muster_node_id(server->node)};
    parameter_server_adjourn(server);
    muster_status status = muster_node_list_colleagues(server->node, look_for_self, &search, error);
    pthread_mutex_lock(&server->disk);
    if (status == MUSTER_OK)
        status = assembly_gather(&assembly, !search.is_staying, error);
    if (status == MUSTER_OK)
        status = assembly_move_shards(&assembly, error);
    *is_postponed = status == MUSTER_OK && assembly.unable >= 0;
    if (*is_postponed)
        log_postponement(&assembly);
    pthread_mutex_lock(&server->mutex);
    for (int32_t rank = 0; status == MUSTER_OK && !*is_postponed && rank < assembly.size; rank++) {
        if (!search.is_staying && !assembly.inventories[rank].takes_no_shards)
            server->own = (struct stretch){0};
    }
    pthread_mutex_unlock(&server->mutex);
    pthread_mutex_unlock(&server->disk);
    return status == MUSTER_OK ? status : error_wrap(error, status, "hand over the parameters");
}

muster_status parameter_server_check_relieved(struct parameter_server *server, muster_error *error)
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
