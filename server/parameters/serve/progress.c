#include "server/parameters/serve/progress.h"

#include "server/parameters/core/shard.h"

struct index_range progress_step_range(const struct parameter_server *server)
{
    struct index_range steps = {UINT64_MAX, 0};
    EACH_OWN_SHARD (shard, server) {
        steps.first = MIN(steps.first, shard->step);
        steps.end = MAX(steps.end, shard->step);
    }
    return steps;
}

uint64_t progress_shards_due(const struct worker_connection *connection)
{
    const struct parameter_server *server = connection->server;
    uint64_t shards = 0;
    EACH_OWN_SHARD (shard, server) {
        if (connection->push.step > (server->is_asynchronous
                                         ? shard_counted_step(shard, connection->session)
                                         : shard->step))
            shards |= 1ULL << shard->index;
    }
    return shards;
}

bool progress_has_counted(const struct worker_connection *connection, uint64_t step)
{
    EACH_OWN_SHARD (shard, connection->server) {
        if (shard_counted_step(shard, connection->session) >= step)
            return true;
    }
    return false;
}
