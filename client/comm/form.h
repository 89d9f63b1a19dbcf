/* Forming communicators: checking the options, forming the mesh, and setting up what collectives
 * need. */
#pragma once

#include <muster/comm.h>

/* Blocks until the group with this key, or the world for WORLD_KEY, has formed. `options` must have
 * been through options_copy. `parent` is the communicator that is being split, or NULL. */
muster_status comm_new(muster_node *node, const muster_comm *parent, const char *key, int32_t size,
                       const muster_comm_options *options, muster_comm **out, muster_error *error);

/* Refuses options that comm_new would refuse. */
muster_status comm_check_options(const muster_comm_options *options, muster_error *error);
