/* Saving the shards: periodically on a thread of its own, and on request. The thread also frees
 * spare copies of shards that have moved to other servers. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/server_state.h"

/* The thread's function, whose argument is the server. It returns once `is_ending` is set. */
void *checkpointer_run(void *context);

/* Writes a whole checkpoint, if the server has a state directory and anything has changed. The
 * caller holds `disk_mutex`, but not `mutex`. */
muster_status checkpointer_save(struct parameter_server *server, muster_error *error);

/* Takes `disk_mutex`, calls checkpointer_save, and logs a failure. The caller holds no lock. */
void checkpointer_save_or_log(struct parameter_server *server);

/* Writes a checkpoint after a worker has left. The worker has no call left that could report a
 * failure, so a failure is stored under `unstored_key` in the job's key-value store, which the last
 * worker reads when it finishes. A connection's thread calls this, and holds no lock. */
void checkpointer_save_after_departure(struct parameter_server *server);

/* Deletes `unstored_key`, if a checkpoint has succeeded since it was set. The caller holds
 * `disk_mutex`, and the server has a node. */
void checkpointer_clear_unstored_key(struct parameter_server *server);

/* Writes a whole checkpoint if an addition would not be safe without one. It must succeed before an
 * addition is written. The caller holds `disk_mutex`, but not `mutex`. */
muster_status checkpointer_prepare_addition(struct parameter_server *server, muster_error *error);
