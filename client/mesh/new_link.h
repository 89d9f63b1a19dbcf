/* The last step of opening a link, on whichever path and at whichever end. */
#pragma once

#include "client/mesh/mesh.h"

/* Gives the peer its link, and wakes the thread that waits for it. A second link is freed. The
 * caller is the control thread, and must first end the peer's connector or responder. */
void peer_take_link(struct peer *peer, struct link *link);
