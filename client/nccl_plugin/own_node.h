/* The node of a program that uses NCCL but knows nothing of Muster. The plug-in joins the job for
 * it, attaches the world, and ends the node with the process's exit status. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

/* Makes sure that there is a network, by joining the job if none is attached. Joining waits until
 * every rank has done so, and is tried only once. Any thread may call it. */
muster_status own_node_provide(muster_error *error);

/* Whether some thread is within own_node_provide, and is joining. */
bool own_node_is_joining(void);
