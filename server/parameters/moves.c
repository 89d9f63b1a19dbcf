/* Bringing shards to the servers that they belong to. All servers tell each other what they hold,
 * so all know which is to send what. A sender keeps its copy until every receiver has a checkpoint,
 * so a move that fails loses nothing. */
#include "server/parameters/moves.h"

#include <inttypes.h>
#include <muster/message.h>

#include "common/base/random.h"

enum {
    SERVERS_PROTOCOL = 2 /* Covers the inventory, and the collectives that follow it. */
};

static struct version version_of(const struct shard *shard)
{
    struct version version = {0, shard->step, shard->changes};
    LIST_EACH (const struct slice, slice, &shard->slices, in_shard)
        version.training += 1 + slice->updates;
    return version;
}

static bool is_ahead(const struct version *a, const struct version *b)
{
    if (a->training != b->training)
        return a->training > b->training;
    return a->step != b->step ? a->step > b->step : a->changes > b->changes;
}

muster_status assembly_gather(struct assembly *assembly, bool takes_no_shards, muster_error *error)
{
    const struct parameter_server *server = assembly->server;
    struct inventory own = {SERVERS_PROTOCOL, .served_among = (uint64_t)server->served_among,
                            takes_no_shards, server->options.state != NULL};
    for (size_t i = 0; i < SHARDS; i++) {
        const struct shard *shard = server->holdings.shards[i];
        if (shard != NULL && shard->changes > 0) {
            own.versions[i] = version_of(shard);
            own.lineage = server->holdings.lineage;
        }
    }
    if (!random_fill(&own.draw, sizeof own.draw))
        return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    own.draw |= 1;
    assembly->rank = muster_comm_rank(assembly->world);
    assembly->size = muster_comm_size(assembly->world);
    const muster_status status = muster_allgather(assembly->world, &own, assembly->inventories,
                                                  sizeof own, MUSTER_U8, error);
    for (int32_t rank = 0; status == MUSTER_OK && rank < assembly->size; rank++) {
        if (assembly->inventories[rank].protocol != SERVERS_PROTOCOL)
            return error_set(error, MUSTER_FAILED_PRECONDITION,
                             "server %d speaks protocol %" PRIu64 ", and this one %d", rank,
                             assembly->inventories[rank].protocol, SERVERS_PROTOCOL);
    }
    return status;
}

muster_status assembly_agree_on_lineage(const struct assembly *assembly, muster_error *error)
{
    const struct inventory *inventories = assembly->inventories;
    const struct inventory *elder = NULL;
    for (const struct inventory *each = inventories; each < inventories + assembly->size; each++) {
        if (each->lineage != 0 &&
            (elder == NULL || (each->served_among != 0 && elder->served_among == 0)))
            elder = each;
    }
    const uint64_t lineage = elder != NULL ? elder->lineage : inventories[0].draw;
    for (int32_t i = 0; i < assembly->size; i++) {
        const int32_t rank = (assembly->rank + i) % assembly->size;
        if (inventories[rank].lineage != 0 && inventories[rank].lineage != lineage)
            return error_set(error, i == 0 ? MUSTER_ALREADY_EXISTS : MUSTER_ABORTED,
                             "server %d holds parameters of another model than server %d does; "
                             "give it an empty --state",
                             rank, (int)(elder - inventories));
    }
    assembly->server->holdings.lineage = lineage;
    return MUSTER_OK;
}

/* Who has the most advanced copy. If nobody's is better than its own, that is `owner`. */
static int32_t best_holder(const struct assembly *assembly, uint32_t shard, int32_t owner)
{
    int32_t holder = owner;
    for (int32_t rank = 0; rank < assembly->size; rank++) {
        if (is_ahead(&assembly->inventories[rank].versions[shard],
                     &assembly->inventories[holder].versions[shard]))
            holder = rank;
    }
    return holder;
}

uint64_t assembly_best_step(const struct assembly *assembly, uint32_t shard)
{
    return assembly->inventories[best_holder(assembly, shard, 0)].versions[shard].step;
}

static muster_status send_shard(const struct assembly *assembly, uint32_t index, int32_t to,
                                struct buffer *packed, muster_error *error)
{
    struct parameter_server *server = assembly->server;
    if (!shard_pack(server->holdings.shards[index], packed))
        return error_no_memory(error);
    pthread_mutex_lock(&server->mutex);
    server->sent_changes = server->changes;
    pthread_mutex_unlock(&server->mutex);
    const uint64_t size = buffer_size(packed);
    muster_status status = muster_send(assembly->world, &size, 1, MUSTER_U64, to, 0, error);
    if (status == MUSTER_OK)
        status = muster_send(assembly->world, buffer_data(packed), size, MUSTER_U8, to, 0, error);
    buffer_consume(packed, size);
    return status;
}

static muster_status receive_shard(const struct assembly *assembly, uint32_t index, int32_t from,
                                   struct buffer *packed, muster_error *error)
{
    struct parameter_server *server = assembly->server;
    uint64_t size;
    muster_status status = muster_receive(assembly->world, &size, 1, MUSTER_U64, from, 0, error);
    if (status != MUSTER_OK)
        return status;
    uint8_t *room = buffer_reserve(packed, size);
    if (room == NULL)
        return error_no_memory(error);
    struct shard *shard;
    status = muster_receive(assembly->world, room, size, MUSTER_U8, from, 0, error);
    if (status == MUSTER_OK)
        status = shard_unpack(room, size, false, &server->budget, &shard, error);
    if (status != MUSTER_OK)
        return status;
    shard->index = index;
    pthread_mutex_lock(&server->mutex);
    shard_free(server->holdings.shards[index]);
    server->holdings.shards[index] = shard;
    server->changes++;
    pthread_mutex_unlock(&server->mutex);
    server->unsaved_shards |= 1ULL << index;
    server->tallies.moved_shards++;
    return MUSTER_OK;
}

/* Shards that came in an earlier move, which failed, may still be unsaved. */
static muster_status store_shards(struct assembly *assembly, uint64_t shards, muster_error *error)
{
    struct parameter_server *server = assembly->server;
    muster_error problem;
    int32_t unable = -1;
    if ((server->unsaved_shards & shards) != 0 && keeper_save(server, &problem) != MUSTER_OK) {
        log_write(server->options.log, LOG_LEVEL_ERROR, "parameters: %s", problem.message);
        unable = assembly->rank;
    }
    return muster_allreduce(assembly->world, &unable, &assembly->unable, 1, MUSTER_I32, MUSTER_MAX,
                            error);
}

muster_status assembly_move_shards(struct assembly *assembly, muster_error *error)
{
    struct parameter_server *server = assembly->server;
    int32_t staying[LIMIT_SERVERS];
    int32_t count = 0;
    for (int32_t rank = 0; rank < assembly->size; rank++) {
        if (!assembly->inventories[rank].takes_no_shards)
            staying[count++] = rank;
    }
    struct buffer packed = {0};
    uint64_t own = 0;
    const uint64_t moved_before = server->tallies.moved_shards;
    muster_status status = MUSTER_OK;
    for (uint32_t i = 0; status == MUSTER_OK && count > 0 && i < SHARDS; i++) {
        const int32_t owner = staying[server_of_shard(i, count)];
        const int32_t holder = best_holder(assembly, i, owner);
        own |= (uint64_t)(owner == assembly->rank) << i;
        if (holder != owner && holder == assembly->rank)
            status = send_shard(assembly, i, owner, &packed, error);
        else if (holder != owner && owner == assembly->rank)
            status = receive_shard(assembly, i, holder, &packed, error);
    }
    buffer_fini(&packed);

    const uint64_t moved = server->tallies.moved_shards - moved_before;
    if (moved > 0)
        log_write(server->options.log, LOG_LEVEL_INFO,
                  "parameters: took over %" PRIu64 " shards from other servers", moved);
    if (moved > 0 && server->budget.used_bytes > server->budget.limit_bytes)
        log_write(server->options.log, LOG_LEVEL_ERROR,
                  "parameters: with them it is over --parameter-memory, so it refuses pushes and "
                  "pulls; scale out again, or restart it with more");
    return status == MUSTER_OK ? store_shards(assembly, own, error) : status;
}
