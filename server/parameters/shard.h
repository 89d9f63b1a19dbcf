/* A sixty-fourth of every tensor and table, with all that is needed to go on from there. It is what
 * moves between servers, and what a checkpoint is made of. Each shard takes a step whole or not at
 * all, and by itself: so two of them may be a step apart. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/index.h"
#include "server/parameters/slice.h"

/* The last push that was counted from one handle. */
struct receipt {
    uint64_t session;
    uint64_t step;
};

struct shard {
    uint32_t index;
    uint64_t step;    /* The highest that it has applied. */
    uint64_t changes; /* Tells apart two copies that are at the same step. */
    uint32_t contributors;
    struct index slices_by_name;
    struct list slices;
    size_t receipt_count;
    struct receipt receipts[LIMIT_RECEIPTS_OF_SHARD]; /* By session. */
};

/* NULL if memory ran out. */
struct shard *shard_new(uint32_t index);
void shard_free(struct shard *shard);

struct slice *shard_find(const struct shard *shard, const char *name);

/* Takes the slice, in the place of any of that name. If memory runs out, it frees it. */
bool shard_adopt(struct shard *shard, struct slice *slice);

/* Makes the slice the caller's again. */
void shard_release(struct shard *shard, struct slice *slice);

/* 0 without a receipt. */
uint64_t shard_counted_step(const struct shard *shard, uint64_t session);

/* If there is no room, the receipt for the earliest step makes way. */
void shard_count(struct shard *shard, struct receipt receipt);

/* packing.c. Both append, and give false if memory ran out. A slice must be in no shard, and is
 * packed as one that has nothing else. */
bool shard_pack(const struct shard *shard, struct buffer *to);
bool slice_pack(const struct slice *slice, struct buffer *to);

/* Checks everything, and gives MUSTER_DATA_LOSS for what is no shard. */
muster_status shard_unpack(const uint8_t *bytes, size_t size, struct budget *budget,
                           struct shard **out, muster_error *error);
