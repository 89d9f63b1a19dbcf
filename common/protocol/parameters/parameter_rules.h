/* What workers and parameter servers must agree on: which shard and server an element belongs to,
 * and which definitions and values are valid. Stored checkpoints depend on the division into
 * shards.
 *
 * The checks return MUSTER_INVALID_ARGUMENT, and leave it to the caller to say whose value was
 * wrong. */
#pragma once

#include <muster/parameters.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "muster/v1/parameters.pb-c.h"

enum {
    SHARDS = LIMIT_SERVERS
};

/* The numbers from `first` up to, but not including, `end`. */
struct index_range {
    uint64_t first;
    uint64_t end;
};

static inline uint64_t index_range_size(struct index_range stretch)
{
    return stretch.end - stretch.first;
}

static inline struct index_range shards_of_server(int32_t rank, int32_t servers)
{
    return (struct index_range){(uint64_t)(SHARDS * rank / servers),
                                (uint64_t)(SHARDS * (rank + 1) / servers)};
}

static inline int32_t server_of_shard(uint32_t shard, int32_t servers)
{
    return (((int32_t)shard + 1) * servers - 1) / SHARDS;
}

static inline struct index_range elements_of_shards(uint64_t count, struct index_range shards)
{
    return (struct index_range){count * shards.first / SHARDS, count * shards.end / SHARDS};
}

/* One output of SplitMix64. */
static inline uint64_t parameter_mix(uint64_t bits)
{
    bits += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
}

/* Chooses a row's shard by the high bits of its hash, which leaves the low bits to the shard's own
 * hash table. */
static inline uint32_t shard_of_row(uint64_t id)
{
    return (uint32_t)(parameter_mix(id) / (UINT64_MAX / SHARDS + 1));
}

/* Identifies one state of a shard's weights. A layout's number is never used again after a restart.
 * So if a shard's history has this layout with at least this many updates, the shard still contains
 * every update of this state. */
struct shard_revision {
    uint64_t layout;  /* 0 if there is no revision. */
    uint64_t updates; /* How many updates the server had applied in that layout. */
    uint64_t step;
};

/* A copy of a TableDefinition. `message` points into the struct, so it must not be moved. */
struct table_definition {
    Muster__V1__TableDefinition message;
    Muster__V1__TableOptimizer optimizer;
    char name[LIMIT_TENSOR_NAME_BYTES + 1];
};

muster_status definition_check_name(const char *name, muster_error *error);
muster_status definition_check(const Muster__V1__TableDefinition *stated, muster_error *error);
muster_status definition_check_ids(const struct table_definition *definition, const uint64_t *ids,
                                   size_t count, muster_error *error);
muster_status parameter_check_rate(double learning_rate, muster_error *error);
muster_status parameter_check_values(const float *values, size_t count, muster_error *error);

/* Copies a definition that has passed definition_check. */
void definition_init(struct table_definition *definition,
                     const Muster__V1__TableDefinition *stated);

/* Returns MUSTER_ALREADY_EXISTS if the definitions differ, and names the first difference. */
muster_status definition_compare(const struct table_definition *first,
                                 const Muster__V1__TableDefinition *stated, muster_error *error);
