/* A safetensors file that a server holds open. Models, optimiser state and uploads all live in
 * such files, and pass through memory a piece at a time. Any thread may hold, read or release one.
 */
#pragma once

#include <muster/comm.h>
#include <stdatomic.h>

#include "common/base/file.h"
#include "common/tensor/layout.h"
#include "server/federation/core/checksum.h"
#include "server/federation/core/state_dir.h"

/* A state directory may hold its owner's files too, and those with this prefix are removed. */
#define DRAFT_PREFIX ".muster-draft-"

struct model {
    atomic_int holders;
    int fd;
    uint64_t data_offset;
    struct layout layout;
    char *draft_path;       /* Until it is given a name. Such a file goes with its last holder. */
    atomic_bool is_sealed;  /* It will not be written again, and `checksum` is set. */
    atomic_bool is_suspect; /* A download has found it damaged. */
    struct checksum checksum;
};

muster_status model_open(const char *path, struct model **out, muster_error *error);

/* Its elements are yet to be written. Only a durable draft can be given a name. */
muster_status model_draft(const struct state_dir *state_dir, const struct layout *layout,
                          bool is_durable, struct model **out, muster_error *error);

/* A durable draft with the same contents. */
muster_status model_copy(const struct state_dir *state_dir, const struct model *from,
                         struct model **out, muster_error *error);

/* Does nothing unless it is a durable draft. */
muster_status model_name(struct model *model, const char *path, muster_error *error);

/* Both accept NULL. */
struct model *model_hold(struct model *model);
void model_release(struct model *model);

/* Offsets count from the first element. */
muster_status model_read_bytes(const struct model *model, uint64_t offset, void *to, size_t size,
                               muster_error *error);
muster_status model_write_bytes(struct model *model, uint64_t offset, const void *from, size_t size,
                                muster_error *error);
muster_status model_copy_range(const struct model *from, uint64_t from_offset, struct model *to,
                               uint64_t to_offset, uint64_t size, muster_error *error);

/* `count` of a tensor's elements, from element `first` on. */
muster_status model_read_elements(const struct model *model, const struct tensor_spec *spec,
                                  uint64_t first, size_t count, void *to, muster_error *error);

/* Refuses NaN and infinity in any tensor that is not excluded. */
muster_status model_check(const struct model *model, muster_error *error);

/* Takes the checksum of a model that is complete, unless that was done before. If `expected` is
 * given and not empty, another checksum gives MUSTER_DATA_LOSS. */
muster_status model_seal(struct model *model, const struct checksum *expected, muster_error *error);

/* Reads a sealed model, and gives MUSTER_DATA_LOSS if it has changed. */
muster_status model_verify(const struct model *model, muster_error *error);

/* For a caller that reads all elements of a sealed model in order, and adds them to the checksummer
 * between these two calls. The second gives MUSTER_DATA_LOSS if the model has changed. */
muster_status model_begin_verifying(const struct model *model, struct checksummer *checksummer,
                                    muster_error *error);
muster_status model_end_verifying(const struct model *model, struct checksummer *checksummer,
                                  muster_error *error);

/* A collective. Members for which *model is NULL get a durable draft of the root's. */
muster_status model_broadcast(const struct state_dir *state_dir, muster_comm *world, int32_t root,
                              struct model **model, muster_error *error);
