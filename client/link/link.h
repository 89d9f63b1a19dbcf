/* A link: an ordered, non-blocking stream of bytes to one peer of one communicator. It may split
 * what it carries anywhere. One thread uses it at a time, and only its first long message
 * allocates.
 *
 * Calls that return ssize_t give the bytes moved, 0 to wait, or -1 with the reason in `error`. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"
#include "common/base/limits.h"

enum {
    /* A send is short if it has a head of less than 64 bytes, and at most this much data. */
    LINK_SHORT_BYTES = 32 * KIB,
    /* Messages with at least this much data may be striped. It is part of the peer protocol. */
    LINK_LONG_BYTES = 256 * KIB
};

struct link {
    const struct link_ops *ops;
    /* The socket of the link's first connection. link_list_sockets gives all of them. */
    int fd;
    /* How many connections a striped link may have, or 0 for any other link. */
    uint32_t stripe_limit;
    /* The link takes all of a short send or none of it, and needs no flush. Its `peek` makes no
     * system call. */
    bool keeps_short_sends_whole;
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

    /* Prepares to sleep for POLLIN, POLLOUT or both, after a call has returned 0. It fills in up to
     * LIMIT_STRIPES entries to poll, and returns the number of entries; or 0 if there is work
     * already. */
    size_t (*arm)(struct link *link, short events, struct pollfd *polled);
    /* Must follow every `arm`, with its entries and what poll reported in them. */
    void (*disarm)(struct link *link, const struct pollfd *polled, size_t count);

    void (*free)(struct link *link);

    /* Only a striped link has these two. Call link_begin_message and link_list_sockets instead. */
    void (*begin_long_message)(struct link *link, short direction, size_t size);
    size_t (*list_sockets)(const struct link *link, int sockets[LIMIT_STRIPES]);
};

/* Whether the link may stripe a message with this much data. */
static inline bool link_is_long_message(const struct link *link, size_t size)
{
    return size >= LINK_LONG_BYTES && link->stripe_limit != 0;
}

/* Both ends must call this for every message, with the size of its data. The sender calls it with
 * POLLOUT, just before the first `send`. The receiver calls it with POLLIN, once it has consumed
 * the message's head and nothing more.
 *
 * A striped link moves the parts of a long message out of order, which asks three things of the
 * caller. Every `send` must offer some data. Every `send` and `receive` must go on in the same
 * buffer, or in a copy of it, and offer at least the bytes that the last one offered. And the data
 * must be read either all by `peek`, or all by `receive`. */
static inline void link_begin_message(struct link *link, short direction, size_t size)
{
    if (link_is_long_message(link, size))
        link->ops->begin_long_message(link, direction, size);
}

/* Gives the sockets of the link's connections, and returns their number. Shutting them down for
 * writing makes the peer see the link end. Any thread may call it. */
size_t link_list_sockets(const struct link *link, int sockets[LIMIT_STRIPES]);

/* Implements `receive` by `peek`, a copy and `release`. */
ssize_t link_receive_by_peeking(struct link *link, void *data, size_t size);

/* Closes the link. What was flushed still arrives. Accepts NULL. */
void link_free(struct link *link);
