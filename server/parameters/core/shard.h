/* A shard is one of the 64 parts of every tensor and table, with all that is needed to go on
 * training it. Servers move whole shards between them, and a checkpoint consists of shards. Each
 * shard applies a step completely or not at all, independently of the others, so two shards may be
 * a step apart. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/slice.h"

/* Records the last push that the shard counted from one handle. */
struct push_receipt {
    uint64_t session;
    uint64_t step;
    uint64_t changes; /* The shard's `changes` when the push was counted. */
};

struct shard {
    uint32_t index;
    uint64_t step;         /* The highest step that the shard has applied. */
    uint64_t changes;      /* Counts changes, to tell apart two copies at the same step. */
    uint32_t contributors; /* How many pushes its last step averaged. */
    struct index slices_by_name;
    struct list slices;
    size_t receipt_count;
    struct push_receipt receipts[LIMIT_RECEIPTS_OF_SHARD]; /* Sorted by session. */
    size_t revision_count;
    /* The shard's last revision in each layout, oldest first. */
    struct shard_revision revisions[LIMIT_SHARD_REVISIONS];
};

/* Returns an empty shard, or NULL if memory ran out. */
struct shard *shard_new(uint32_t index);
void shard_free(struct shard *shard);

/* Returns the slice of that tensor or table, or NULL. */
struct slice *shard_find(const struct shard *shard, const char *name);

/* Takes ownership of the slice, and frees any other of that name. If memory runs out, it frees the
 * slice and returns false. */
bool shard_add_slice(struct shard *shard, struct slice *slice);

/* Gives ownership of the slice back to the caller. */
void shard_remove_slice(struct shard *shard, struct slice *slice);

/* Returns the last step that was counted from the session, or 0 if there is no receipt. */
uint64_t shard_counted_step(const struct shard *shard, uint64_t session);

/* Adds or replaces the session's receipt. If there is no room, the least recently written one is
 * evicted. */
void shard_add_receipt(struct shard *shard, struct push_receipt receipt);

/* Makes this the latest revision. If there is no room, the oldest is evicted. */
void shard_revise(struct shard *shard, struct shard_revision revision);

/* Returns the latest revision, or zeros if there is none. */
struct shard_revision shard_revision(const struct shard *shard);

/* Whether the shard has reached that revision. If not, the shard has lost updates that a worker
 * saw. */
bool shard_has_revision(const struct shard *shard, struct shard_revision revision);
