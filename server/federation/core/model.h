/* A safetensors file that a server holds open. Models, optimiser state and uploads all live in such
 * files, and pass through memory a piece at a time. A draft is a new file that has no final name
 * yet. Models are reference-counted, and any thread may hold, read or release one. */
#pragma once

#include <muster/comm.h>
#include <stdatomic.h>

#include "common/base/file.h"
#include "common/tensor/layout.h"
#include "server/federation/core/checksum.h"
#include "server/federation/core/state_dir.h"

/* The prefix of drafts' names. A state directory may hold its owner's files too, so only files with
 * this prefix are removed as leftovers. */
#define DRAFT_PREFIX ".muster-draft-"

struct model {
    atomic_int holders;
    int fd;
    uint64_t data_offset;
    struct layout layout;
    /* The temporary name of a durable draft, until model_name renames it. The last release removes
     * the file at this path. */
    char *draft_path;
    atomic_bool is_sealed;  /* The file will not be written again, and `checksum` is set. */
    atomic_bool is_suspect; /* A download has found the file damaged. */
    struct checksum checksum;
};

/* Opens an existing file for reading. *out has one reference, or is NULL after a failure. */
muster_status model_open(const char *path, struct model **out, muster_error *error);

/* Makes a draft with that layout, whose elements are yet to be written. Only a durable draft can
 * later be given a name. */
muster_status model_draft(const struct state_dir *state_dir, const struct layout *layout,
                          bool is_durable, struct model **out, muster_error *error);

/* Makes a durable draft with the same contents. */
muster_status model_copy(const struct state_dir *state_dir, const struct model *from,
                         struct model **out, muster_error *error);

/* Syncs a durable draft, and renames it to `path`. It does nothing to any other model. */
muster_status model_name(struct model *model, const char *path, muster_error *error);

/* Adds a reference, and returns the model. Accepts NULL. */
struct model *model_hold(struct model *model);

/* Drops a reference. The last one closes the file. Accepts NULL. */
void model_release(struct model *model);

/* Reads `size` bytes of elements. The offset counts bytes from the model's first element. */
muster_status model_read_bytes(const struct model *model, uint64_t offset, void *to, size_t size,
                               muster_error *error);
/* Writes `size` bytes of elements. The offset counts bytes from the model's first element. */
muster_status model_write_bytes(struct model *model, uint64_t offset, const void *from, size_t size,
                                muster_error *error);
/* Copies `size` bytes of elements. Each offset counts bytes from its model's first element. */
muster_status model_copy_range(const struct model *from, uint64_t from_offset, struct model *to,
                               uint64_t to_offset, uint64_t size, muster_error *error);

/* Reads `count` of a tensor's elements, from element `first` on. */
muster_status model_read_elements(const struct model *model, const struct tensor_spec *spec,
                                  uint64_t first, size_t count, void *to, muster_error *error);

/* Refuses NaN and infinity in any tensor that is not excluded. */
muster_status model_check(const struct model *model, muster_error *error);

/* Takes the checksum of a complete model, unless that was done before. If `expected` is neither
 * NULL nor empty, a different checksum gives MUSTER_DATA_LOSS. */
muster_status model_seal(struct model *model, const struct checksum *expected, muster_error *error);

/* Reads a sealed model, and gives MUSTER_DATA_LOSS if it has changed. */
muster_status model_verify(const struct model *model, muster_error *error);

/* Begins to verify a sealed model that the caller is about to read. The caller then adds all of its
 * elements to the checksummer, in order. */
muster_status model_begin_verifying(const struct model *model, struct checksummer *checksummer,
                                    muster_error *error);

/* Ends the checksummer, and returns MUSTER_DATA_LOSS if the model has changed since it was
 * sealed. */
muster_status model_end_verifying(const struct model *model, struct checksummer *checksummer,
                                  muster_error *error);

/* A collective. Servers on which *model is NULL get a durable draft that is a copy of the root's
 * model. */
muster_status model_broadcast(const struct state_dir *state_dir, muster_comm *world, int32_t root,
                              struct model **model, muster_error *error);
