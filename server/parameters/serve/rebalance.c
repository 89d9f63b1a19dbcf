#include "server/parameters/serve/rebalance.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <muster/comm.h>
#include <muster/message.h>
#include <pthread.h>

#include "common/base/buffer.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "server/parameters/core/packing.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/slice.h"
#include "server/parameters/serve/checkpointer.h"

enum {
    /* The version of the inventory and of the collectives that follow it. */
    SERVERS_PROTOCOL = 2
};

static struct shard_version version_of(const struct shard *shard)
{
    struct shard_version version = {0, shard->step, shard->changes};
    LIST_EACH (const struct slice, slice, &shard->slices, in_shard)
        version.training += 1 + slice->updates;
    return version;
}

static bool is_ahead(const struct shard_version *a, const struct shard_version *b)
{
    if (a->training != b->training)
        return a->training > b->training;
    return a->step != b->step ? a->step > b->step : a->changes > b->changes;
}

muster_status rebalance_gather(struct rebalance *rebalance, bool takes_no_shards,
                               muster_error *error)
{
    const struct parameter_server *server = rebalance->server;
    struct shard_inventory own = {.protocol = SERVERS_PROTOCOL,
                                  .last_server_count = (uint64_t)server->last_server_count,
                                  .takes_no_shards = takes_no_shards,
                                  .has_state = server->options.state != NULL};
    for (size_t i = 0; i < SHARDS; i++) {
        const struct shard *shard = server->shard_set.shards[i];
        if (shard != NULL && shard->changes > 0) {
            own.versions[i] = version_of(shard);
            own.lineage = server->shard_set.lineage;
        }
    }
    if (!random_fill(&own.nonce, sizeof own.nonce))
        return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    own.nonce |= 1;
    rebalance->rank = muster_comm_rank(rebalance->world);
    rebalance->size = muster_comm_size(rebalance->world);
    const muster_status status = muster_allgather(rebalance->world, &own, rebalance->inventories,
                                                  sizeof own, MUSTER_U8, error);
    for (int32_t rank = 0; status == MUSTER_OK && rank < rebalance->size; rank++) {
        if (rebalance->inventories[rank].protocol != SERVERS_PROTOCOL)
            return error_set(error, MUSTER_FAILED_PRECONDITION,
                             "server %d speaks protocol %" PRIu64 ", and this one %d", rank,
                             rebalance->inventories[rank].protocol, SERVERS_PROTOCOL);
    }
    return status;
}

muster_status rebalance_agree_on_lineage(const struct rebalance *rebalance, muster_error *error)
{
    const struct shard_inventory *inventories = rebalance->inventories;
    const struct shard_inventory *reference = NULL;
    for (const struct shard_inventory *each = inventories; each < inventories + rebalance->size;
         each++) {
        if (each->lineage != 0 && (reference == NULL || (each->last_server_count != 0 &&
                                                         reference->last_server_count == 0)))
            reference = each;
    }
    const uint64_t lineage = reference != NULL ? reference->lineage : inventories[0].nonce;
    for (int32_t i = 0; i < rebalance->size; i++) {
        const int32_t rank = (rebalance->rank + i) % rebalance->size;
        if (inventories[rank].lineage != 0 && inventories[rank].lineage != lineage)
            return error_set(error, i == 0 ? MUSTER_ALREADY_EXISTS : MUSTER_ABORTED,
                             "server %d holds parameters of another model than server %d does; "
                             "give it an empty --state",
                             rank, (int)(reference - inventories));
    }
    rebalance->server->shard_set.lineage = lineage;
    return MUSTER_OK;
}

/* Returns the rank with the most advanced copy of the shard, and prefers `owner` in a tie. */
static int32_t best_holder(const struct rebalance *rebalance, uint32_t shard, int32_t owner)
{
    int32_t holder = owner;
    for (int32_t rank = 0; rank < rebalance->size; rank++) {
        if (is_ahead(&rebalance->inventories[rank].versions[shard],
                     &rebalance->inventories[holder].versions[shard]))
            holder = rank;
    }
    return holder;
}

uint64_t rebalance_best_step(const struct rebalance *rebalance, uint32_t shard)
{
    return rebalance->inventories[best_holder(rebalance, shard, 0)].versions[shard].step;
}

static muster_status send_shard(const struct rebalance *rebalance, uint32_t index, int32_t to,
                                struct buffer *packed, muster_error *error)
{
    struct parameter_server *server = rebalance->server;
    if (!shard_pack(server->shard_set.shards[index], packed))
        return error_no_memory(error);
    pthread_mutex_lock(&server->mutex);
    server->sent_changes = server->changes;
    pthread_mutex_unlock(&server->mutex);
    const uint64_t size = buffer_size(packed);
    muster_status status = muster_send(rebalance->world, &size, 1, MUSTER_U64, to, 0, error);
    if (status == MUSTER_OK)
        status = muster_send(rebalance->world, buffer_data(packed), size, MUSTER_U8, to, 0, error);
    buffer_consume(packed, size);
    return status;
}

static muster_status receive_shard(const struct rebalance *rebalance, uint32_t index, int32_t from,
                                   struct buffer *packed, muster_error *error)
{
    struct parameter_server *server = rebalance->server;
    uint64_t size;
    muster_status status = muster_receive(rebalance->world, &size, 1, MUSTER_U64, from, 0, error);
    if (status != MUSTER_OK)
        return status;
    uint8_t *room = buffer_reserve(packed, size);
    if (room == NULL)
        return error_no_memory(error);
    struct shard *shard;
    status = muster_receive(rebalance->world, room, size, MUSTER_U8, from, 0, error);
    if (status == MUSTER_OK)
        status = shard_unpack(room, size, false, &server->budget, &shard, error);
    if (status != MUSTER_OK)
        return status;
    shard->index = index;
    pthread_mutex_lock(&server->mutex);
    shard_free(server->shard_set.shards[index]);
    server->shard_set.shards[index] = shard;
    server->changes++;
    pthread_mutex_unlock(&server->mutex);
    server->unsaved_shards |= 1ULL << index;
    server->counters.moved_shards++;
    return MUSTER_OK;
}

/* A collective that saves those of these shards that are in no checkpoint. They may have come in an
 * earlier move that failed. */
static muster_status store_shards(struct rebalance *rebalance, uint64_t shards, muster_error *error)
{
    struct parameter_server *server = rebalance->server;
    muster_error problem;
    int32_t failed_rank = -1;
    if ((server->unsaved_shards & shards) != 0 &&
        checkpointer_save(server, &problem) != MUSTER_OK) {
        log_write(server->options.log, LOG_LEVEL_ERROR, "parameters: %s", problem.message);
        failed_rank = rebalance->rank;
    }
    return muster_allreduce(rebalance->world, &failed_rank, &rebalance->failed_rank, 1, MUSTER_I32,
                            MUSTER_MAX, error);
}

muster_status rebalance_move_shards(struct rebalance *rebalance, muster_error *error)
{
    struct parameter_server *server = rebalance->server;
    int32_t staying[LIMIT_SERVERS];
    int32_t count = 0;
    for (int32_t rank = 0; rank < rebalance->size; rank++) {
        if (!rebalance->inventories[rank].takes_no_shards)
            staying[count++] = rank;
    }
    struct buffer packed = {0};
    uint64_t own = 0;
    const uint64_t moved_before = server->counters.moved_shards;
    muster_status status = MUSTER_OK;
    for (uint32_t i = 0; status == MUSTER_OK && count > 0 && i < SHARDS; i++) {
        const int32_t owner = staying[server_of_shard(i, count)];
        const int32_t holder = best_holder(rebalance, i, owner);
        own |= (uint64_t)(owner == rebalance->rank) << i;
        if (holder != owner && holder == rebalance->rank)
            status = send_shard(rebalance, i, owner, &packed, error);
        else if (holder != owner && owner == rebalance->rank)
            status = receive_shard(rebalance, i, holder, &packed, error);
    }
    buffer_fini(&packed);

    const uint64_t moved = server->counters.moved_shards - moved_before;
    if (moved > 0)
        log_write(server->options.log, LOG_LEVEL_INFO,
                  "parameters: took over %" PRIu64 " shards from other servers", moved);
    if (moved > 0 && server->budget.used_bytes > server->budget.limit_bytes)
        log_write(server->options.log, LOG_LEVEL_ERROR,
                  "parameters: with them it is over --parameter-memory, so it refuses pushes and "
                  "pulls; scale out again, or restart it with more");
    return status == MUSTER_OK ? store_shards(rebalance, own, error) : status;
}
