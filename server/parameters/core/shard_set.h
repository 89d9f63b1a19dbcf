/* The shards that one server holds, or that one checkpoint file contains. */
#pragma once

#include "server/parameters/core/shard.h"

struct shard_set {
    uint64_t lineage; /* The model's random id, the same in all of its shards. */
    struct shard *shards[SHARDS];
};

void shard_set_fini(struct shard_set *shard_set);

/* Merges an addition, which is a new tensor or rows that were set, and is later than everything in
 * the set. It may take slices out of `added`. Returns false if memory ran out. */
bool shard_set_merge(struct shard_set *shard_set, struct shard_set *added);
