/* Noticing that a link has failed, on the control thread. That does not yet fail the mesh;
 * mesh_failure.h explains why. */
#pragma once

#include "client/mesh/mesh.h"

/* Notes that a peer cannot be talked to, and starts the short wait for the scheduler's verdict on
 * it. */
void mesh_suspect_link(struct peer *peer, const muster_error *why);

/* Suspects each link that a reported call waits for, if no packet on it has been acknowledged for
 * the node timeout, or for LIMIT_LINK_SILENCE_MS if that is longer. */
void mesh_check_paths(struct mesh *mesh);
