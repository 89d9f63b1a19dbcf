/* The thread that moves a communicator's tagged messages. It advances all started sends and
 * receives together, so their order cannot cause a deadlock, and it keeps their timeouts.
 * client/p2p does the matching. */
#pragma once

#include "client/comm/request.h"

/* Copies the message into a new request and hands it to the thread, which is started on first use.
 * Any thread may call it. */
muster_status p2p_engine_start(muster_comm *comm, const struct p2p_message *message,
                               muster_request **out, muster_error *error);

/* Waits for the pending messages to end, and stops the thread. Accepts NULL. */
void p2p_engine_free(struct p2p_engine *engine);
