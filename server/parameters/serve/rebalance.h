/* What the servers of a world tell each other about their shards, and the moves that follow. The
 * disk is held throughout. */
#pragma once

#include <muster/comm.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/serve/server_state.h"

/* Training counts first: a shard that was lost and filled again keeps up with the steps too. */
struct shard_version {
    uint64_t training;
    uint64_t step;
    uint64_t changes; /* 0 for a shard that is absent, or has nothing in it. */
};

struct shard_inventory {
    uint64_t protocol;
    uint64_t lineage; /* 0 if it holds nothing. */
    uint64_t nonce;   /* Random, and never 0. */
    uint64_t last_server_count;
    uint32_t takes_no_shards;
    uint32_t has_state;
    struct shard_version versions[SHARDS];
};

struct rebalance {
    struct parameter_server *server;
    muster_comm *world;
    int32_t rank;
    int32_t size;
    int32_t failed_rank; /* After a move: a server that could not store its shards, or -1. */
    struct shard_inventory inventories[LIMIT_SERVERS];
};

/* A collective, which fills the rank, the size and the inventories. */
muster_status rebalance_gather(struct rebalance *rebalance, bool takes_no_shards,
                               muster_error *error);

/* The model is that of the servers that have been serving it, or else the lowest rank's. */
muster_status rebalance_agree_on_lineage(const struct rebalance *rebalance, muster_error *error);

/* A collective. Divides the shards among the servers that take any, and has each store its own. */
muster_status rebalance_move_shards(struct rebalance *rebalance, muster_error *error);

/* The step of the copy of that shard which is served after the moves. */
uint64_t rebalance_best_step(const struct rebalance *rebalance, uint32_t shard);
