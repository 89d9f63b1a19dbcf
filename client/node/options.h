/* From the public options and the environment to a node's settings. */
#pragma once

#include <muster/node.h>

#include "common/config/settings.h"

/* Also claims the place in the job that the variables name, or leaves the job's variables out if
 * this process has inherited them from the holder of that place. See rank_claim.h. */
muster_status options_resolve(const muster_node_options *options, struct settings *settings,
                              muster_error *error);
