/* The beginning and end of a node: making it, and finishing, leaving, aborting and freeing. */
#pragma once

#include "client/node/node_state.h"

/* Does the work of muster_node_join. `port_ops` must outlive the node. */
muster_status node_open(const muster_node_options *stated, const struct peer_port_ops *port_ops,
                        muster_node **out, muster_error *error);

/* Gives up the node's rank. It always returns an error, which has MUSTER_REASON_REMOVED if the node
 * has left as intended. */
muster_status node_leave(muster_node *node, muster_error *error);
