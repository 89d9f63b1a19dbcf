/* A sixty-fourth of every tensor and table, with all that is needed to go on from there. It is what
 * moves between servers, and what a checkpoint is made of. Each shard takes a step whole or not at
 * all, and by itself: so two of them may be a step apart. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/slice.h"

/* The last push that was counted from one handle. */
struct push_receipt {
    uint64_t session;
    uint64_t step;
    uint64_t changes; /* The shard's, when it was counted. */
};

struct shard {
    uint32_t index;
    uint64_t step;    /* The highest that it has applied. */
    uint64_t changes; /* Tells apart two copies that are at the same step. */
    uint32_t contributors;
    struct index slices_by_name;
    struct list slices;
    size_t receipt_count;
    struct push_receipt receipts[LIMIT_RECEIPTS_OF_SHARD]; /* By session. */
    size_t revision_count;
    struct shard_revision
        revisions[LIMIT_SHARD_REVISIONS]; /* The last of each layout, oldest first. */
};

/* NULL if memory ran out. */
struct shard *shard_new(uint32_t index);
void shard_free(struct shard *shard);

struct slice *shard_find(const struct shard *shard, const char *name);

/* Takes the slice, in the place of any of that name. If memory runs out, it frees it. */
bool shard_add_slice(struct shard *shard, struct slice *slice);

/* Makes the slice the caller's again. */
void shard_remove_slice(struct shard *shard, struct slice *slice);

/* 0 without a receipt. */
uint64_t shard_counted_step(const struct shard *shard, uint64_t session);

/* If there is no room, the receipt that was written longest ago makes way. */
void shard_add_receipt(struct shard *shard, struct push_receipt receipt);

/* Makes that the latest revision. If there is no room, the oldest makes way. */
void shard_revise(struct shard *shard, struct shard_revision revision);

/* Zeros if it has none. */
struct shard_revision shard_revision(const struct shard *shard);

/* Whether the shard has been in that state, and so has not gone back from it. */
bool shard_has_revision(const struct shard *shard, struct shard_revision revision);
