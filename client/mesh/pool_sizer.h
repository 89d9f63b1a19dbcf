/* Keeps a node's pool of stripe threads as large as the cores that are really free. A thread on a
 * busy core would slow both the program and the transfer. It runs on the control thread.
 *
 * The process's affinity and its share of the host's cores and of the cgroup's quota give the most
 * threads that could help. Within that, the sizer looks once a second at how long those cores were
 * idle, counting the time that the pool itself took. MUSTER_LINK_THREADS sets a fixed size instead.
 */
#pragma once

#include "client/node/node_state.h"

/* Starts sizing the pool, unless that has begun already. */
void pool_sizer_start(muster_node *node);

/* Stops the sizer and the pool's threads. Links that are still in use go on without them. */
void pool_sizer_stop(muster_node *node);
