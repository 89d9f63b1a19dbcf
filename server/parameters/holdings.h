/* The shards that a server has, or that one file has. */
#pragma once

#include "server/parameters/shard.h"

struct holdings {
    uint64_t lineage; /* Random, and the same for all shards of one model. */
    struct shard *shards[SHARDS];
};

void holdings_fini(struct holdings *holdings);

/* Takes in a tensor that was made, or rows that were set, after all that the holdings have. False
 * if memory ran out. */
bool holdings_merge(struct holdings *holdings, struct holdings *added);
