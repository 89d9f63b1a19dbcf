/* A payload to or from one server, as a scatter/gather list of frames. Large pieces are sent from,
 * or received into, the caller's memory. Small pieces are copied, so that they share a frame. A
 * zeroed list is empty. */
#pragma once

#include "common/base/buffer.h"

struct frame_list {
    struct buffer sizes;  /* Each frame's size, as a uint32_t. */
    struct buffer places; /* Each frame's address, or NULL for the next bytes of `staged`. */
    struct buffer staged;
    bool has_failed; /* Memory ran out. This stays set until the list is cleared. */
};

/* Empties the list, but keeps its memory. */
void frame_list_clear(struct frame_list *list);
void frame_list_fini(struct frame_list *list);

static inline size_t frame_list_count(const struct frame_list *list)
{
    return buffer_size(&list->sizes) / sizeof(uint32_t);
}

/* Adds a piece to send, which must last as long as the list is in use. */
void frame_list_add(struct frame_list *list, const void *data, size_t bytes);

/* Adds a piece to receive. Once the frames have arrived, call frame_list_deliver for each piece, in
 * the same order. */
void frame_list_expect(struct frame_list *list, void *data, size_t bytes);

/* Copies a received piece to its destination, unless it was received there directly. */
void frame_list_deliver(struct frame_list *list, void *data, size_t bytes);

/* Returns a frame's address, and sets *bytes to its size. Ask for the frames in order, with
 * *staged_bytes starting at 0. */
void *frame_list_get(const struct frame_list *list, size_t index, size_t *staged_bytes,
                     size_t *bytes);
