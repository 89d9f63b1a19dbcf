/* A payload to or from one server, as a list of frames. Large pieces travel from where they lie;
 * small ones share a frame, through a copy. A zeroed parcel is empty. */
#pragma once

#include "common/base/buffer.h"

struct frame_list {
    struct buffer sizes;  /* Of each frame, as uint32_t. */
    struct buffer places; /* Of each, as a pointer; NULL for the next bytes of `staged`. */
    struct buffer staged;
    bool has_failed; /* Memory ran out. It sticks until the parcel is cleared. */
};

/* Keeps the memory. */
void frame_list_clear(struct frame_list *list);
void frame_list_fini(struct frame_list *list);

static inline size_t frame_list_count(const struct frame_list *list)
{
    return buffer_size(&list->sizes) / sizeof(uint32_t);
}

/* Adds a piece to send, which must last as long as the parcel is in use. */
void frame_list_add(struct frame_list *list, const void *data, size_t bytes);

/* Adds a piece to receive. Once the parcel has arrived, deliver each in the same order. */
void frame_list_expect(struct frame_list *list, void *data, size_t bytes);
void frame_list_deliver(struct frame_list *list, void *data, size_t bytes);

/* For going through the frames in order. `*staged_bytes` starts at 0. */
void *frame_list_get(const struct frame_list *list, size_t index, size_t *staged_bytes,
                     size_t *bytes);
