/* Telling the program that weights went back to a checkpoint. The handle remembers the latest
 * revision that it has seen of each shard, and a server answers its hello with whether the shards
 * still have those revisions. */
#pragma once

#include "client/parameters/handle_state.h"
#include "common/base/error.h"

/* Records what the channel's reply says about lost steps, and about the revisions of its shards. */
void data_loss_note(muster_parameters *parameters, const struct server_channel *channel);

/* Fails with MUSTER_DATA_LOSS, once, if the program has not yet been told of a loss. */
muster_status data_loss_report(muster_parameters *parameters, muster_error *error);

/* Whether the handle knows a revision of every shard. */
bool data_loss_has_seen_every_shard(const muster_parameters *parameters);
