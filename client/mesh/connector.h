/* Opening one link, by the member whose turn it is to dial. It tries each path in turn: its own
 * dial, the other's dial back, and the relay. The last two are arranged through the scheduler.
 *
 * This side alone decides which path is being tried, so the two never end up on different links.
 * On the control thread. */
#pragma once

#include "client/mesh/mesh.h"

/* Ends in peer_take_link or mesh_suspect_link, unless it is stopped. */
void connector_start(struct peer *peer);
void connector_stop(struct peer *peer);

/* The link has opened by the path that is being tried. */
void connector_succeed(struct peer *peer);

bool connector_awaits_dial(const struct peer *peer);

/* The other member could not do what it was asked. */
void connector_take_failure(struct peer *peer, const Muster__V1__PeerSignal *signal);
