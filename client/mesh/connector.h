/* Opens one link, for the member that is meant to dial it. Everything here runs on the control
 * thread.
 *
 * There are three paths, which the connector tries in turn. On the direct path it dials the peer's
 * port. On the reversed path it asks the peer to dial back. On the relayed path both members
 * connect to the scheduler's relay, which joins their sockets. The last two are arranged by signals
 * that the scheduler passes on, and connect_responder.h is the side that answers them.
 *
 * Each signal carries the number of its attempt, so that a late one is ignored. Only the connector
 * decides which path is being tried, so the two members never end up on different links. The path
 * that last worked for the node is tried first, and an address that was advertised is the only one
 * tried. */
#pragma once

#include "client/mesh/mesh.h"

/* Starts opening the peer's link. Unless it is stopped, the connector ends by calling
 * peer_take_link or mesh_suspect_link. */
void connector_start(struct peer *peer);

/* Cancels and frees the peer's connector, if it has one. */
void connector_stop(struct peer *peer);

/* Records that the path being tried has worked, and why earlier ones did not, and then stops the
 * connector. Does nothing if the peer has none. */
void connector_succeed(struct peer *peer);

/* Whether the peer has been asked to dial back, so that its handshake should be admitted. */
bool connector_awaits_dial(const struct peer *peer);

/* Takes the peer's signal that it could not dial back or reach the relay. */
void connector_take_failure(struct peer *peer, const Muster__V1__PeerSignal *signal);
