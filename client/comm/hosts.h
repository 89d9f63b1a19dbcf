/* Works out which members of a mesh share a host, for the algorithms that use that. */
#pragma once

#include "client/algorithms/algorithm.h"
#include "client/mesh/mesh.h"

/* Fills in `hosts`, whose lists live in the mesh's arena. Returns false if memory ran out. */
bool hosts_init(struct hosts *hosts, struct mesh *mesh);
