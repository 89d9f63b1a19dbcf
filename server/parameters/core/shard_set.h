/* The shards that a server has, or that one file has. */
#pragma once

#include "server/parameters/core/shard.h"

struct shard_set {
    uint64_t lineage; /* Random, and the same for all shards of one model. */
    struct shard *shards[SHARDS];
};

void shard_set_fini(struct shard_set *shard_set);

/* Takes in a tensor that was made, or rows that were set, after all that the holdings have. False
 * if memory ran out. */
bool shard_set_merge(struct shard_set *shard_set, struct shard_set *added);
