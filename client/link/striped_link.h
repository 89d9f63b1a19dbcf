/* A link that spreads its long messages over several connections, its stripes. One connection is
 * limited by one flow's window and share of the network, and by one core's cipher.
 *
 * Stripe 0 is the connection that the link began with. It carries every header and every message
 * that is shorter than LINK_LONG_BYTES, with the same bytes as a link that has no stripes.
 *
 * The data of a long message is cut into runs of RUN_BYTES. Before each run, the sender writes a
 * 64-bit mask on stripe 0, which says which stripes carry that run. The run is divided among them
 * as stripe_run.h says, and each piece is written to its stripe without any framing.
 *
 * The sender uses whichever stripes it has at that moment. So no message waits for a stripe to
 * open, and a stripe that never opens costs only speed. A stripe that breaks later fails the link.
 * The receiver may see a stripe in a mask just before its own handshake has ended, and then waits.
 *
 * Each call on the link moves the pieces of one run side by side, with the help of a thread pool.
 * The pool's threads touch the link only during that call. */
#pragma once

#include "client/link/link.h"
#include "common/base/thread_pool.h"

/* What a striped link needs from its owner. */
struct stripe_owner {
    struct thread_pool *pool;
    /* Called once, on the thread that uses the link, at its first long message in either direction.
     * May be NULL. */
    void (*needs_stripes)(void *context);
    void *context;
    /* The connections never leave this host. There, one thread is faster on one connection than on
     * several. So the link uses its stripes only while the pool has threads, or once the first
     * connection has proved slow. */
    bool is_within_host;
};

/* Makes a link that may have up to `limit` stripes. It takes `first`, which must be a socket link,
 * even when it fails. Returns NULL if memory ran out. */
struct link *striped_link_new(struct link *first, uint32_t limit);

/* Must be called before the link is used. */
void striped_link_set_owner(struct link *link, const struct stripe_owner *owner);

/* The functions below may be called while another thread uses the link. That thread must be woken
 * afterwards, since it may be waiting for this stripe. */

/* Takes a socket link as the stripe with that number, which the link must not have yet. */
void striped_link_add(struct link *link, uint32_t stripe, struct link *connection);

/* Records that a stripe will never be added. The link fails if the peer uses that stripe. */
void striped_link_give_up(struct link *link, uint32_t stripe);
