/* Bringing shards to the servers that they belong to. All servers tell each other what they hold,
 * so all know which is to send what. A sender keeps its copy, so a move that fails loses nothing.
 */
#include "server/parameters/parts.h"

#include <inttypes.h>
#include <muster/job.h>
#include <muster/message.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/random.h"

/* Training counts first: a shard that was lost and filled again keeps up with the steps too. */
struct version {
    uint64_t training;
    uint64_t step;
    uint64_t changes; /* 0 for a shard that is absent, or has nothing in it. */
};

struct inventory {
    uint64_t protocol;
    uint64_t lineage; /* 0 if it holds nothing. */
    uint64_t draw;    /* Random, and never 0. */
    uint64_t has_served;
    uint64_t is_departing;
    struct version versions[SHARDS];
};

struct assembly {
    struct parameter_server *server;
    muster_comm *world;
    int32_t rank;
    int32_t size;
    struct inventory inventories[LIMIT_SERVERS];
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

static muster_status assemble(struct assembly *assembly, bool is_departing, muster_error *error)
{
    const struct parameter_server *server = assembly->server;
    struct inventory own = {PARAMETER_PROTOCOL, .has_served = server->has_served, is_departing};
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
        if (assembly->inventories[rank].protocol != PARAMETER_PROTOCOL)
            return error_set(error, MUSTER_FAILED_PRECONDITION,
                             "server %d speaks protocol %" PRIu64 ", and this one %d", rank,
                             assembly->inventories[rank].protocol, PARAMETER_PROTOCOL);
    }
    return status;
}

/* The model is that of the servers that have been serving it, or else the lowest rank's. */
static muster_status agree_on_lineage(const struct assembly *assembly, muster_error *error)
{
    const struct inventory *inventories = assembly->inventories;
    const struct inventory *elder = NULL;
    for (const struct inventory *each = inventories; each < inventories + assembly->size; each++) {
        if (each->lineage != 0 && (elder == NULL || each->has_served > elder->has_served))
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

static muster_status send_shard(const struct assembly *assembly, uint32_t index, int32_t to,
                                struct buffer *packed, muster_error *error)
{
    if (!shard_pack(assembly->server->holdings.shards[index], packed))
        return error_no_memory(error);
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
        status = shard_unpack(room, size, &server->budget, &shard, error);
    if (status != MUSTER_OK)
        return status;
    shard->index = index;
    pthread_mutex_lock(&server->mutex);
    shard_free(server->holdings.shards[index]);
    server->holdings.shards[index] = shard;
    server->changes++;
    pthread_mutex_unlock(&server->mutex);
    server->tallies.moved_shards++;
    return MUSTER_OK;
}

/* Divides the shards among those that stay. No server goes on before all have stored theirs. */
static muster_status move_shards(const struct assembly *assembly, muster_error *error)
{
    struct parameter_server *server = assembly->server;
    int32_t staying[LIMIT_SERVERS];
    int32_t count = 0;
    for (int32_t rank = 0; rank < assembly->size; rank++) {
        if (!assembly->inventories[rank].is_departing)
            staying[count++] = rank;
    }
    struct buffer packed = {0};
    const uint64_t moved_before = server->tallies.moved_shards;
    muster_status status = MUSTER_OK;
    for (uint32_t i = 0; status == MUSTER_OK && count > 0 && i < SHARDS; i++) {
        const int32_t owner = staying[server_of_shard(i, count)];
        const int32_t holder = best_holder(assembly, i, owner);
        if (holder != owner && holder == assembly->rank)
            status = send_shard(assembly, i, owner, &packed, error);
        else if (holder != owner && owner == assembly->rank)
            status = receive_shard(assembly, i, holder, &packed, error);
    }
    buffer_fini(&packed);

    const uint64_t moved = server->tallies.moved_shards - moved_before;
    muster_error problem;
    if (moved > 0)
        log_write(server->options.log, LOG_LEVEL_INFO,
                  "parameters: took over %" PRIu64 " shards from other servers", moved);
    if (moved > 0 && server->budget.used_bytes > server->budget.limit_bytes)
        log_write(server->options.log, LOG_LEVEL_ERROR,
                  "parameters: with them it is over --parameter-memory, so it refuses pushes and "
                  "pulls; scale out again, or restart it with more");
    /* They are safe enough in memory, and the keeper will try again. */
    if (moved > 0 && keeper_save(server, &problem) != MUSTER_OK)
        log_write(server->options.log, LOG_LEVEL_ERROR, "parameters: %s", problem.message);
    return status == MUSTER_OK ? muster_barrier(assembly->world, error) : status;
}

static muster_status take_up_shards(const struct assembly *assembly, muster_error *error)
{
    struct parameter_server *server = assembly->server;
    const struct stretch own = shards_of_server(assembly->rank, assembly->size);
    size_t empty = 0;
    for (uint32_t i = (uint32_t)own.first; i < own.end; i++) {
        struct shard **shard = &server->holdings.shards[i];
        if (*shard == NULL && (*shard = shard_new(i)) == NULL)
            return error_no_memory(error);
        empty += (*shard)->changes == 0;
        LIST_EACH (struct slice, slice, &(*shard)->slices, in_shard)
            slice->ticket = 0;
    }
    for (int32_t rank = 0; empty > 0 && rank < assembly->size; rank++) {
        if (assembly->inventories[rank].lineage == 0)
            continue;
        log_write(server->options.log, LOG_LEVEL_WARNING,
                  "parameters: no server has a copy of %zu of this one's shards", empty);
        break;
    }
    pthread_mutex_lock(&server->mutex);
    server->own = own;
    server->first_lost_step = server->last_lost_step = 0;
    pthread_mutex_unlock(&server->mutex);
    return MUSTER_OK;
}

static muster_status begin_serving(const struct assembly *assembly, muster_error *error)
{
    struct parameter_server *server = assembly->server;
    const struct sign sign = {assembly->inventories[0].draw, server->door, assembly->size};
    const muster_status status =
        server->has_roster ? MUSTER_OK : roster_review(server, true, error);
    if (status != MUSTER_OK)
        return status;
    server->has_roster = server->has_served = true;
    server->posted_rank = assembly->rank;
    server->tallies.shards = stretch_size(server->own);

    pthread_mutex_lock(&server->mutex);
    server->layout = sign.layout;
    server->spares_due_ms = clock_now_ms() + LIMIT_SPARE_SHARD_MS;
    pthread_cond_broadcast(&server->has_chore);
    steps_review(server);
    pthread_mutex_unlock(&server->mutex);
    return sign_post(server->node, assembly->rank, sign, error);
}

muster_status parameter_server_convene(struct parameter_server *server, muster_node *node,
                                       muster_comm *world, muster_error *error)
{
    struct assembly assembly = {server, world};
    muster_status status = server->node == NULL ? door_open(server, node, error) : MUSTER_OK;
    pthread_mutex_lock(&server->disk);
    if (status == MUSTER_OK)
        status = assemble(&assembly, false, error);
    if (status == MUSTER_OK)
        status = agree_on_lineage(&assembly, error);
    if (status == MUSTER_OK)
        status = move_shards(&assembly, error);
    if (status == MUSTER_OK)
        status = take_up_shards(&assembly, error);
    if (status == MUSTER_OK)
        status = begin_serving(&assembly, error);
    pthread_mutex_unlock(&server->disk);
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
                                         muster_error *error)
{
    struct assembly assembly = {server, world};
    struct self_search search = {muster_node_id(server->node)};
    parameter_server_adjourn(server);
    muster_status status = muster_node_list_colleagues(server->node, look_for_self, &search, error);
    pthread_mutex_lock(&server->disk);
    if (status == MUSTER_OK)
        status = assemble(&assembly, !search.is_staying, error);
    if (status == MUSTER_OK)
        status = move_shards(&assembly, error);
    pthread_mutex_lock(&server->mutex);
    for (int32_t rank = 0; status == MUSTER_OK && rank < assembly.size; rank++) {
        if (!search.is_staying && !assembly.inventories[rank].is_departing)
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
