/* Which members of a mesh are on one host. */
#pragma once

#include "client/algorithms/algorithm.h"
#include "client/mesh/mesh.h"

/* The teams live in the mesh's arena. False if memory ran out. */
bool hosts_init(struct hosts *hosts, struct mesh *mesh);
