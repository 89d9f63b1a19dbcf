/* Has NCCL send over Muster's links in every rank, whatever the program is.
 *
 * NCCL falls back to its own unencrypted networks if a plug-in does not load, unless the network is
 * also named. So the launcher names it, even if it cannot find the plug-in's file. */
#pragma once

#include "client/cli/run/launch.h"

/* Sets the variables that the ranks inherit, and prints what the user should know about them.
 * Returns false if memory ran out. */
bool nccl_variables_export(const struct launch *launch);
