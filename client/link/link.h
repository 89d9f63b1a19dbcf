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
    /* The descriptor to sleep on. Shutting it down for writing makes the peer see the link end. */
    int fd;
    /* The handshake sets the carrier and the path, which are as in muster_link. */
    int32_t carrier;
    int32_t path;
    muster_error error;
};

struct link_ops {
    /* Takes some of the bytes of `head` followed by `data`. Together they must not be empty. */
    ssize_t (*send)(struct link *link, const void *head, size_t head_size, const void *data,
                    size_t size);

    /* Returns 1 once all that was taken is on its way without further help, 0 to wait, or -1 on
     * failure. */
    int (*flush)(struct link *link);

    /* Points *data at the next bytes, which stay there until they are released. `wanted` is how
     * many the caller means to read this way; it may get more or fewer. */
    ssize_t (*peek)(struct link *link, size_t wanted, const uint8_t **data);
    /* Consumes the first `size` of the bytes that `peek` gave. */
    void (*release)(struct link *link, size_t size);

    /* Reads into the caller's memory, without an extra copy where the link can. */
    ssize_t (*receive)(struct link *link, void *data, size_t size);

    /* Prepares to sleep for POLLIN or POLLOUT. Returns the events to poll `fd` for, or 0 if there
     * is work already. */
    short (*arm)(struct link *link, short events);
    /* Must follow every `arm`, with the events that poll reported. */
    void (*disarm)(struct link *link, short reported);

    void (*free)(struct link *link);
};

/* Implements `receive` by `peek`, a copy and `release`. */
ssize_t link_receive_by_peeking(struct link *link, void *data, size_t size);

/* Closes the link. What was flushed still arrives. Accepts NULL. */
void link_free(struct link *link);
