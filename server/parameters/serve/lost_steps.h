/* Finding out that weights went back to a checkpoint, and telling the workers.
 *
 * A checkpoint cannot know what came after it, but the workers do. Each worker says in its hello
 * how far it has pushed, and the latest revision that it has seen of every shard. The step shows
 * which steps were lost, and all workers of this layout are told of those. The revisions show
 * whether this worker's own view went back, whoever made the steps, and however long ago.
 *
 * The caller holds the server's mutex. */
#pragma once

#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/serve/connection_state.h"
#include "server/parameters/serve/server_state.h"

/* Gives the own shards a new revision, after a change that is on no disk yet. */
void lost_steps_count_update(struct parameter_server *server);

/* Returns the revision that the shard will get from setting rows, as the update with that
 * number. */
struct shard_revision lost_steps_revision_of_rows(const struct parameter_server *server,
                                                  const struct shard *shard, uint64_t number);

/* Gives the own shards the revisions of lost_steps_revision_of_rows, or later ones if another
 * update has come in between. */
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
