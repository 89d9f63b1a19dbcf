/* A payload to or from one server, as a list of frames. Large pieces travel from where they lie;
 * small ones share a frame, through a copy. A zeroed parcel is empty. */
#pragma once

#include "common/base/buffer.h"

struct parcel {
    struct buffer sizes;  /* Of each frame, as uint32_t. */
    struct buffer places; /* Of each, as a pointer; NULL for the next bytes of `staged`. */
    struct buffer staged;
    bool has_failed; /* Memory ran out. It sticks until the parcel is cleared. */
};

/* Keeps the memory. */
void parcel_clear(struct parcel *parcel);
void parcel_fini(struct parcel *parcel);

static inline size_t parcel_frames(const struct parcel *parcel)
{
    return buffer_size(&parcel->sizes) / sizeof(uint32_t);
}

/* Adds a piece to send, which must last as long as the parcel is in use. */
void parcel_add(struct parcel *parcel, const void *data, size_t bytes);

/* Adds a piece to receive. Once the parcel has arrived, deliver each in the same order. */
void parcel_expect(struct parcel *parcel, void *data, size_t bytes);
void parcel_deliver(struct parcel *parcel, void *data, size_t bytes);

/* For going through the frames in order. `*staged_bytes` starts at 0. */
void *parcel_frame(const struct parcel *parcel, size_t index, size_t *staged_bytes, size_t *bytes);
