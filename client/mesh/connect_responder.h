/* The answering side of the protocol in connector.h. When another member cannot dial this one, it
 * asks by a signal that this one dial back or come to the relay. The responder does so, and signals
 * back if that fails. It runs on the control thread. */
#pragma once

#include "client/mesh/mesh.h"

/* Does what the signal asks. It ignores a signal from an earlier attempt, and a repeat of one that
 * it is working on. */
void connect_responder_start(struct peer *peer, const Muster__V1__PeerSignal *signal,
                             relayed_socket_handler *take_relayed);

/* Cancels and frees the peer's responder, if it has one. */
void connect_responder_stop(struct peer *peer);
