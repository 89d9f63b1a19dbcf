/* A caller's tensors on their way into a draft. Nothing is counted until all have passed. */
#pragma once

#include "muster/v1/federation.pb-c.h"
#include "server/federation/core/model.h"

/* A zeroed one may be given to intake_fini. */
struct intake {
    struct model *draft;
    bool is_scanned; /* For NaN and infinity. */
    uint64_t received_bytes;
    size_t position;
    uint8_t element[sizeof(double)]; /* The start of one that a chunk cut. */
};

struct intake_head {
    Muster__V1__Tensor *const *tensors;
    size_t count;
    const char *metadata;
    const struct layout *whole; /* What they must be part of; NULL for a new model. */
    bool has_values;            /* The tensors hold their elements, and no data follows. */
};

/* For all of these, MUSTER_INVALID_ARGUMENT is the caller's fault, and names the tensor. */
muster_status intake_init(struct intake *intake, const struct workshop *workshop,
                          const struct intake_head *head, muster_error *error);
muster_status intake_add(struct intake *intake, const uint8_t *data, size_t size,
                         muster_error *error);
muster_status intake_check_whole(const struct intake *intake, muster_error *error);
void intake_fini(struct intake *intake);
