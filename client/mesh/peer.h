/* The steps of opening a link that the connector, the responder, the stripes and the peer port have
 * in common. Except for peer_is_ours_to_dial, they are for the control thread. */
#pragma once

#include "client/link/handshake.h"
#include "client/link/relay_dial.h"
#include "client/mesh/mesh.h"

/* Whether this member is the one that opens the link on the peer's lane. */
bool peer_is_ours_to_dial(const struct peer *peer);

/* What a handshake with the peer over that path must agree on. The result borrows from the mesh. */
struct link_params peer_link_params(const struct peer *peer, int32_t path);

/* A signal of that type from this member to the peer. */
Muster__V1__PeerSignal peer_signal(const struct peer *peer, Muster__V1__SignalType type);

/* Starts a handshake with the peer's port. The caller owns *out. */
muster_status peer_dial(const struct peer *peer, const struct link_params *params,
                        const struct handshake_callbacks *callbacks, struct handshake **out,
                        muster_error *error);

/* Starts a connection to the relay that the ticket names. The caller owns *out. */
muster_status mesh_dial_relay(const struct mesh *mesh, const Muster__V1__RelayTicket *ticket,
                              dialer_done *done, void *context, struct relay_dial **out,
                              muster_error *error);

/* Wakes the thread that uses the peer's lane. */
void peer_wake_user(const struct peer *peer);
