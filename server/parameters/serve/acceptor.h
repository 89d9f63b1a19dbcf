/* The thread that accepts workers' connect requests, as client/pairing/pairing.h describes. It also
 * notices when steps wait for a worker that has left the job without connecting. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/server_state.h"

/* Chooses a new server id, and starts the thread. The node must live until acceptor_stop. */
muster_status acceptor_start(struct parameter_server *server, muster_node *node,
                             muster_error *error);

/* Aborts every connection, and joins the connections' threads and the acceptor's. */
void acceptor_stop(struct parameter_server *server);
