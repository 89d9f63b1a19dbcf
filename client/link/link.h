/* A link: an ordered, non-blocking stream of bytes to one peer of one communicator. It may split
 * what it carries anywhere. One thread uses it at a time, and only its first long message
 * allocates.
 *
 * Calls that return ssize_t give the bytes moved, 0 to wait, or -1 with the reason in `error`. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"

struct link {
    const struct link_ops *ops;
    int fd; /* To sleep on; and shutting it down for writing makes the peer see the link end. */
    int32_t carrier; /* The handshake sets these two, as in muster_link. */
    int32_t path;
    muster_error error;
};

struct link_ops {
    /* Takes some of `head` followed by `data`, which together are not empty. */
    ssize_t (*send)(struct link *link, const void *head, size_t head_size, const void *data,
                    size_t size);

    /* 1 once all that was taken is on its way without further help, 0 to wait, or -1. */
    int (*flush)(struct link *link);

    /* Lends the next bytes, which stay until they are released. `wanted` is how many the caller
     * means to read this way; it may get more or fewer. */
    ssize_t (*peek)(struct link *link, size_t wanted, const uint8_t **data);
    void (*release)(struct link *link, size_t size);

    /* Into the caller's memory, without a copy where the link can. */
    ssize_t (*receive)(struct link *link, void *data, size_t size);

    /* Before sleeping for POLLIN or POLLOUT: returns the events to poll `fd` for, or 0 if there is
     * work already. Every arm is followed by a disarm, with what poll reported. */
    short (*arm)(struct link *link, short events);
    void (*disarm)(struct link *link, short reported);

    void (*free)(struct link *link);
};

/* A `receive` for links that can only lend. */
ssize_t link_receive_by_peeking(struct link *link, void *data, size_t size);

/* Accepts NULL. What was flushed still arrives. */
void link_free(struct link *link);
