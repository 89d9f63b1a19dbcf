/* The node of a program that uses NCCL but knows nothing of Muster. The plug-in joins the job for
 * it, attaches the world, and ends the node with the process's exit status. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

/* Says whether there is a network yet. If none is attached, this starts joining the job in the
 * background, which ends when every rank has done so. That is tried only once. Any thread may call
 * it. */
muster_status own_node_provide(bool *is_ready, muster_error *error);

/* Whether the plug-in's node is joining. */
bool own_node_is_joining(void);
