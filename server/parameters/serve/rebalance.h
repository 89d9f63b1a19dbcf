/* Moving shards to the servers that they belong to. All servers tell each other what they hold, so
 * each knows who must send what. A sender keeps its copy until every receiver has written a
 * checkpoint, so a move that fails loses nothing. The caller holds `disk_mutex` throughout. */
#pragma once

#include <muster/comm.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/serve/server_state.h"

/* How advanced a copy of a shard is. The fields are compared in this order. `training` comes before
 * `step`, because a shard that was lost and initialised again has the current step but not the
 * training. */
struct shard_version {
    uint64_t training; /* The number of slices, plus their updates. */
    uint64_t step;
    uint64_t changes; /* 0 for a shard that is absent or empty. */
};

/* What one server tells the others about itself. It travels as raw bytes. */
struct shard_inventory {
    uint64_t protocol;
    uint64_t lineage;           /* The model's id, or 0 if the server holds nothing. */
    uint64_t nonce;             /* Random, and never 0. Rank 0's becomes the layout's number. */
    uint64_t last_server_count; /* How many servers had shards when it last served, or 0. */
    uint32_t takes_no_shards;   /* The server is departing, or its scale-out is postponed. */
    uint32_t has_state;
    struct shard_version versions[SHARDS];
};

/* One exchange of inventories, and the moves that follow. Set `server` and `world` first. */
struct rebalance {
    struct parameter_server *server;
    muster_comm *world;
    int32_t rank;
    int32_t size;
    int32_t failed_rank; /* After a move, a server that could not store its shards, or -1. */
    struct shard_inventory inventories[LIMIT_SERVERS];
};

/* A collective that fills in the rank, the size and the inventories. */
muster_status rebalance_gather(struct rebalance *rebalance, bool takes_no_shards,
                               muster_error *error);

/* Chooses the lineage, which is the model's id: that of the servers that have been serving, or else
 * that of the lowest rank that has one. Fails if any server holds another model. */
muster_status rebalance_agree_on_lineage(const struct rebalance *rebalance, muster_error *error);

/* A collective that divides the shards among the servers that take any, and has each store its
 * own. */
muster_status rebalance_move_shards(struct rebalance *rebalance, muster_error *error);

/* Returns the step of the most advanced copy of that shard, which is served after the moves. */
uint64_t rebalance_best_step(const struct rebalance *rebalance, uint32_t shard);
