/* How a mesh reacts to news from its node: verdicts, questions, peers' signals and heartbeats. */
#pragma once

#include "client/mesh/mesh.h"

/* Registers the mesh with its node, on the control thread. mesh_free removes it again. */
void mesh_observe_node(struct mesh *mesh);
