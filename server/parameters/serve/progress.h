/* Which steps and pushes this server's shards have applied. The caller holds the server's mutex. */
#pragma once

#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/serve/connection_state.h"
#include "server/parameters/serve/server_state.h"

/* Returns the lowest step of this server's shards as `first`, and the highest as `end`. */
struct index_range progress_step_range(const struct parameter_server *server);

/* Returns a bit for each of this server's shards that has yet to apply the connection's push. */
uint64_t progress_shards_due(const struct worker_connection *connection);

/* Whether any of this server's shards has counted this worker's push for that step. */
bool progress_has_counted(const struct worker_connection *connection, uint64_t step);
