/* A node's one peer port. It admits a dialler by its pinned key and the communicator's key, and
 * parks one that comes before the node knows that communicator. On the control thread. */
#pragma once

#include "client/node/mesh.h"

/* Takes the listening socket, even when it fails. NULL if memory ran out. */
struct port *port_new(muster_node *node, int listener);

/* The rest accept a NULL port. */
void port_free(struct port *port);

/* Takes a socket that the relay has joined to a member, as if that had dialled. */
void port_take_relayed(struct port *port, int fd);

/* Answers the parked diallers that were waiting for a mesh which the node now has. */
void port_review(struct port *port);

/* Drops the unfinished handshakes that were admitted to this mesh. */
void port_forget(struct port *port, const struct mesh *mesh);
