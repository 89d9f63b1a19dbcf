/* Turns the public options and the environment into a node's settings. */
#pragma once

#include <muster/node.h>

#include "common/config/settings.h"

/* Fills in `settings`. It also claims the place in the job that the variables name. If this process
 * has merely inherited them from the holder of that place, it leaves the job's variables out
 * instead. See rank_claim.h. */
muster_status options_resolve(const muster_node_options *options, struct settings *settings,
                              muster_error *error);
