/* Checks a caller's tensors while it writes them to a draft file. Nothing is counted until all of
 * them have passed.
 *
 * MUSTER_INVALID_ARGUMENT from any of these functions is the caller's fault, and names the
 * tensor. */
#pragma once

#include "muster/v1/federation.pb-c.h"
#include "server/federation/core/model.h"

/* A zeroed upload may be given to tensor_upload_fini. */
struct tensor_upload {
    struct model *draft;
    bool is_scanned; /* The values are checked for NaN and infinity. */
    uint64_t received_bytes;
    size_t position;
    /* The first bytes of an element that is split between two chunks. */
    uint8_t element[sizeof(double)];
};

struct tensor_upload_head {
    Muster__V1__Tensor *const *tensors;
    size_t count;
    const char *metadata;
    /* The model that the tensors must be part of, or NULL for a new model. */
    const struct layout *whole;
    bool has_values; /* The tensors hold their elements, and no data follows. */
};

/* Checks the head, and makes the draft. Call tensor_upload_fini even if this fails. */
muster_status tensor_upload_init(struct tensor_upload *incoming, const struct state_dir *state_dir,
                                 const struct tensor_upload_head *head, muster_error *error);

/* Checks and writes the next bytes, which may end in the middle of an element. */
muster_status tensor_upload_add(struct tensor_upload *incoming, const uint8_t *data, size_t size,
                                muster_error *error);

/* Fails if some of the data has not arrived. */
muster_status tensor_upload_check_whole(const struct tensor_upload *incoming, muster_error *error);
void tensor_upload_fini(struct tensor_upload *incoming);
