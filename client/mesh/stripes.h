/* Opening a link's further connections, its stripes. client/link/striped_link.h says how they are
 * used. Everything here runs on the control thread.
 *
 * The two ends agree in the link's handshake on how many stripes it may have. None is opened before
 * the link's first long message. The end that dialled the first connection then dials the others in
 * the same way, each with a handshake that gives its number. For a relayed link, it asks the
 * scheduler for a ticket for each stripe, and the other end comes to the relay on that signal.
 *
 * Each stripe is tried once. If it cannot be opened, the link goes on without it. */
#pragma once

#include "client/mesh/mesh.h"

/* Prepares a new link of the peer for stripes. Does nothing if the link cannot have any. */
void stripes_prepare(struct peer *peer, struct link *link);

/* Whether the link may have a stripe with that number, which has not been tried yet, and the node
 * has room for it. */
bool stripes_has_room(const struct peer *peer, uint32_t stripe);

/* Counts a stripe whose handshake has begun. stripes_end_handshake must follow, unless the mesh
 * stops linking first. */
void stripes_reserve(struct peer *peer, uint32_t stripe);

/* Gives the link the stripe's connection, or with NULL tells it that there will be none. */
void stripes_end_handshake(struct peer *peer, uint32_t stripe, struct link *connection);

/* Comes to the relay for a stripe, as the peer's signal asks. */
void stripes_answer_signal(struct peer *peer, const Muster__V1__PeerSignal *signal,
                           relayed_socket_handler *take_relayed);

/* Cancels the peer's dials. */
void stripes_stop(struct peer *peer);

/* Frees the peer's link, if it has one, and gives its stripes' room back to the node. */
void stripes_free_link(struct peer *peer);
