/* A shard as bytes, for checkpoints and for moves between servers. The bytes are the size of a
 * StoredShard message in 8 bytes, that message, and then for each slice its rows' ids and its rows.
 *
 * The packing functions append to `to`, and return false if memory ran out. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/slice.h"

/* Packs a whole shard. */
bool shard_pack(const struct shard *shard, struct buffer *to);

/* Packs a new slice, which must be in no shard, as a shard that has only this slice and this
 * revision. */
bool slice_pack(const struct slice *slice, struct shard_revision revision, struct buffer *to);

/* Packs a record of rows that were set, with the shard's revisions before and after. `rows` is NULL
 * for a shard in which no row was set. */
bool rows_pack(uint32_t shard, const struct slice *rows, const struct shard_revision revisions[2],
               struct buffer *to);

/* Checks everything, and returns MUSTER_DATA_LOSS for bytes that are not a shard. Only an addition
 * to a checkpoint may have rows without the optimiser's state. The caller frees *out, which is NULL
 * after a failure. */
muster_status shard_unpack(const uint8_t *bytes, size_t size, bool is_addition,
                           struct memory_budget *budget, struct shard **out, muster_error *error);
