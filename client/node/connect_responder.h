/* Doing what another member asks, when its own dial cannot reach us: dialling it, or going to the
 * relay. On the control thread. */
#pragma once

#include "client/node/mesh.h"

/* Takes any signal from the event stream. One for an unknown mesh is dropped: it will be repeated.
 */
void connect_responder_take_signal(muster_node *node, const Muster__V1__PeerSignal *signal);

void connect_responder_stop(struct peer *peer);
