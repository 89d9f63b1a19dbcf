/* Leaving a group, and freeing its mesh. */
#pragma once

#include "client/mesh/mesh.h"

/* Tells the scheduler, without waiting, that this member takes no more part. Only the control
 * thread may call this. */
void mesh_send_leave(struct mesh *mesh);

/* Closes the links, leaves the group and frees the mesh. No other thread may be using its links. It
 * waits for the scheduler for at most LIMIT_REPORT_MS. Accepts NULL. */
void mesh_free(struct mesh *mesh);
