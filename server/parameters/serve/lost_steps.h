/* Finding out that weights went back to a checkpoint, and telling the workers.
 *
 * A checkpoint cannot know what came after it, but the workers do. Each worker says in its hello
 * which step it has pushed, and the latest revision that it has seen of every shard. If a shard is
 * behind that step, the steps between were lost, and all workers of this layout are told. If a
 * shard lacks that revision, this worker has seen weights that no longer exist, whichever worker
 * pushed them and however long ago.
 *
 * The caller holds the server's mutex. */
#pragma once

#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/serve/connection_state.h"
#include "server/parameters/serve/server_state.h"

/* Gives this server's shards a new revision, after a change that is on no disk yet. */
void lost_steps_count_update(struct parameter_server *server);

/* Returns the revision that the shard will get when the update with this number sets its rows. */
struct shard_revision lost_steps_revision_of_rows(const struct parameter_server *server,
                                                  const struct shard *shard, uint64_t number);

/* Gives this server's shards the revisions from lost_steps_revision_of_rows, or later ones if
 * another update has come in between. */
void lost_steps_count_rows(struct parameter_server *server, uint64_t number);

/* Moves the shards that are behind that step up to it, and records the steps that they missed. */
void lost_steps_skip_to(struct parameter_server *server, uint64_t step);

/* Marks one handle's asynchronous pushes as counted in the shards that lack them, and records them
 * as lost. */
void lost_steps_skip_pushes(struct parameter_server *server, struct push_range pushes);

/* Compares the shards with what the worker's hello says that it has seen, and puts any loss in the
 * reply. */
void lost_steps_check_hello(struct worker_connection *connection);

/* Adds the known losses and the current revisions to a successful reply of any kind. */
void lost_steps_add_to_reply(struct worker_connection *connection);
