/* A node's one peer port. It admits a dialler by its pinned key and the communicator's key, and
 * parks one that comes before the node knows that communicator. On the control thread. */
#pragma once

#include "client/mesh/mesh.h"

/* Takes the listening socket, even when it fails. NULL if memory ran out. */
struct peer_port *peer_port_new(muster_node *node, int listener);

/* The rest accept a NULL port. */
void peer_port_free(struct peer_port *port);

/* Takes a socket that the relay has joined to a member, as if that had dialled. */
void peer_port_take_relayed(struct peer_port *port, int fd);

/* Answers the parked diallers that were waiting for a mesh which the node now has. */
void peer_port_admit_parked(struct peer_port *port);

/* Drops the unfinished handshakes that were admitted to this mesh. */
void peer_port_drop_mesh(struct peer_port *port, const struct mesh *mesh);
