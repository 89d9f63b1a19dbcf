/* Opening a mesh's links on first use, and closing them. */
#pragma once

#include "client/mesh/mesh.h"

/* Gives the link to a peer, or NULL while it is being opened. The first call starts opening it, if
 * this member is the one to dial. Only the thread that uses the peer's lane may call this. */
struct link *mesh_link(struct peer *peer);

/* Gives the longest round trip of the open links for collectives, without any time in queues. Only
 * the thread that uses them may call this. */
int64_t mesh_longest_round_trip_us(const struct mesh *mesh);

/* Closes the links for collectives, once the mesh has failed. Only the thread that uses them may
 * call this. */
void mesh_close_links(struct mesh *mesh);

/* Only the control thread may call the functions below. */

/* Cancels every attempt to open a link of this mesh. */
void mesh_stop_linking(struct mesh *mesh);

/* Keeps the links' sockets open until the kernel has sent what they hold. Does nothing if the mesh
 * has failed. */
void mesh_drain(struct mesh *mesh);

/* Drains and frees all links. No other thread may be using them. */
void mesh_drop_links(struct mesh *mesh);
