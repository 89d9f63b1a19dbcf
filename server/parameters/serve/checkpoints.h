/* A directory of checkpoints, whose format docs/formats.md gives. A whole checkpoint has all
 * that the server held. An addition has one new tensor, or the rows that one call set, so that the
 * model need not be written again for each. Only one thread may use these functions at a time. */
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
    uint64_t last_number; /* The highest number of any file. */
    /* The number of the latest whole checkpoint that is known to be sound, or 0. */
    uint64_t last_whole;
    bool has_directory; /* The directory is known to exist. */
    bool has_damage;    /* checkpoints_open skipped a damaged file. */
};

/* Reads the latest sound checkpoint, and the additions since, into an empty shard set. If there is
 * none, the set stays empty. It fails if all are damaged, or one is from a later release. */
muster_status checkpoints_open(struct checkpoints *checkpoints, const char *state,
                               struct memory_budget *budget, struct log *log,
                               struct shard_set *shard_set, muster_error *error);

/* Writes one checkpoint file. After a failure the further calls do nothing, and
 * checkpoint_writer_commit returns the error. */
struct checkpoint_writer {
    struct checkpoints *checkpoints;
    int fd;
    uint64_t size;
    struct buffer unwritten;
    EVP_MD_CTX *digest;
    muster_error error;
};

/* Starts a file under a temporary name. checkpoint_writer_commit must always follow. */
void checkpoint_writer_begin(struct checkpoint_writer *writer, struct checkpoints *checkpoints,
                             uint64_t lineage);

/* Writes a packed shard, and empties the buffer. `is_packed` is what the packing function
 * returned. */
void checkpoint_writer_add(struct checkpoint_writer *writer, struct buffer *packed, bool is_packed);

/* Makes the file durable, and releases the writer even after a failure. Committing a whole
 * checkpoint removes the files that came before the previous whole one. */
muster_status checkpoint_writer_commit(struct checkpoint_writer *writer, bool is_whole,
                                       muster_error *error);
