/* Overwriting rows of a table. The rows are on the disk before any worker can read them.
 * `disk_mutex` is held until they are in the shards too, so a whole checkpoint either comes before
 * their file or includes them.
 *
 * Setting rows counts as an update, so that a worker notices a copy of a shard that lacks them. For
 * every shard, the file has the revisions before and after. On recovery, a shard gets the second
 * revision only if it has the first, since otherwise it has lost an earlier update. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/connection_state.h"

/* Handles a SET_ROWS request. The caller holds no lock. */
muster_status set_rows_handle(struct worker_connection *connection, muster_error *error);
