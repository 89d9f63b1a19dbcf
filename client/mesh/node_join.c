/* muster_node_join, which puts together a node from client/node and a peer port from this folder.
 */
#include <muster/node.h>

#include "client/mesh/drain.h"
#include "client/mesh/peer_port.h"
#include "client/mesh/pool_sizer.h"
#include "client/node/lifecycle.h"
#include "client/node/node_state.h"

static bool open_port(muster_node *node, int listener)
{
    node->loop.port = peer_port_new(node, listener);
    return node->loop.port != NULL;
}

static void close_port(muster_node *node)
{
    drain_stop_all(node);
    pool_sizer_stop(node);
    peer_port_free(node->loop.port);
    node->loop.port = NULL;
}

muster_status muster_node_join(const muster_node_options *options, muster_node **out,
                               muster_error *error)
{
    static const struct peer_port_ops port_ops = {.open = open_port, .close = close_port};
    return node_open(options, &port_ops, out, error);
}
