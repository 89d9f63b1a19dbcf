/* A caller's tensors on their way into a draft. Nothing is counted until all have passed. */
#pragma once

#include "muster/v1/federation.pb-c.h"
#include "server/federation/core/model.h"

/* A zeroed one may be given to tensor_upload_fini. */
struct tensor_upload {
    struct model *draft;
    bool is_scanned; /* For NaN and infinity. */
    uint64_t received_bytes;
    size_t position;
    uint8_t element[sizeof(double)]; /* The start of one that a chunk cut. */
};

struct tensor_upload_head {
    Muster__V1__Tensor *const *tensors;
    size_t count;
    const char *metadata;
    const struct layout *whole; /* What they must be part of; NULL for a new model. */
    bool has_values;            /* The tensors hold their elements, and no data follows. */
};

/* For all of these, MUSTER_INVALID_ARGUMENT is the caller's fault, and names the tensor. */
muster_status tensor_upload_init(struct tensor_upload *incoming, const struct state_dir *state_dir,
                                 const struct tensor_upload_head *head, muster_error *error);
muster_status tensor_upload_add(struct tensor_upload *incoming, const uint8_t *data, size_t size,
                                muster_error *error);
muster_status tensor_upload_check_whole(const struct tensor_upload *incoming, muster_error *error);
void tensor_upload_fini(struct tensor_upload *incoming);
