/* What the servers of a world tell each other about their shards, and the moves that follow. The
 * disk is held throughout. */
#pragma once

#include "server/parameters/parts.h"

/* Training counts first: a shard that was lost and filled again keeps up with the steps too. */
struct version {
    uint64_t training;
    uint64_t step;
    uint64_t changes; /* 0 for a shard that is absent, or has nothing in it. */
};

struct inventory {
    uint64_t protocol;
    uint64_t lineage; /* 0 if it holds nothing. */
    uint64_t draw;    /* Random, and never 0. */
    uint64_t served_among;
    uint32_t takes_no_shards;
    uint32_t has_state;
    struct version versions[SHARDS];
};

struct assembly {
    struct parameter_server *server;
    muster_comm *world;
    int32_t rank;
    int32_t size;
    int32_t unable; /* After a move: a server that could not store its shards, or -1. */
    struct inventory inventories[LIMIT_SERVERS];
};

/* A collective, which fills the rank, the size and the inventories. */
muster_status assembly_gather(struct assembly *assembly, bool takes_no_shards, muster_error *error);

/* The model is that of the servers that have been serving it, or else the lowest rank's. */
muster_status assembly_agree_on_lineage(const struct assembly *assembly, muster_error *error);

/* A collective. Divides the shards among the servers that take any, and has each store its own. */
muster_status assembly_move_shards(struct assembly *assembly, muster_error *error);

/* The step of the copy of that shard which is served after the moves. */
uint64_t assembly_best_step(const struct assembly *assembly, uint32_t shard);
