/* The one port on which a node accepts links, for all of its groups. It admits a dialler that has a
 * member's pinned key and knows the communicator's key. One that arrives before this node knows the
 * communicator is parked, which means that its hello is left unanswered for a while. Only the
 * control thread uses this. Every function accepts a NULL port. */
#pragma once

#include "client/mesh/mesh.h"

/* Takes the listening socket, even when it fails. Returns NULL if memory ran out. */
struct peer_port *peer_port_new(muster_node *node, int listener);

/* Closes the port, and drops its unfinished handshakes. */
void peer_port_free(struct peer_port *port);

/* Takes a socket that the relay has joined to a member, as if that member had dialled the port. */
void peer_port_take_relayed(struct peer_port *port, int fd);

/* Looks again at the parked diallers. Call it when the node has a new mesh, or a mesh has learnt
 * its members. */
void peer_port_admit_parked(struct peer_port *port);

/* Drops the unfinished handshakes that were admitted to this mesh. */
void peer_port_drop_mesh(struct peer_port *port, const struct mesh *mesh);
