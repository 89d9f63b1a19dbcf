/* A directory of checkpoints, whose format docs/parameters.md gives. A whole one has all that the
 * server held. An addition has one new tensor, or the rows that one call set, which spares the
 * model from being written again for each. One thread uses these at a time. */
#pragma once

#include <openssl/evp.h>

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/shard_set.h"

struct checkpoints {
    struct path directory;
    uint64_t last_number; /* Of any file. */
    uint64_t last_whole;  /* Of the latest whole one that is known to be sound, or 0. */
    bool has_directory;   /* It is known to be on the disk. */
    bool has_damage;      /* Opening left out a damaged file. */
};

/* Reads the latest sound checkpoint and what was added since. With none, the holdings stay empty;
 * but if there are only damaged ones, or one from a later release, it fails. */
muster_status checkpoints_open(struct checkpoints *checkpoints, const char *state,
                               struct memory_budget *budget, struct log *log,
                               struct shard_set *shard_set, muster_error *error);

/* A file that is being written. After a failure the other calls do nothing, and the last gives it.
 */
struct checkpoint_writer {
    struct checkpoints *checkpoints;
    int fd;
    uint64_t size;
    struct buffer unwritten;
    EVP_MD_CTX *digest;
    muster_error error;
};

void checkpoint_writer_begin(struct checkpoint_writer *writer, struct checkpoints *checkpoints,
                             uint64_t lineage);

/* Writes what shard_pack made, unless that failed, and empties the buffer. */
void checkpoint_writer_add(struct checkpoint_writer *writer, struct buffer *packed, bool is_packed);

/* A whole one then replaces all that came before the last whole one. */
muster_status checkpoint_writer_commit(struct checkpoint_writer *writer, bool is_whole,
                                       muster_error *error);
