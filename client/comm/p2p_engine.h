/* The thread that carries a communicator's tagged messages, all at once. */
#pragma once

#include "client/comm/request.h"

muster_status p2p_engine_start(muster_comm *comm, const struct p2p_message *message,
                               muster_request **out, muster_error *error);

/* Waits for those that are pending. Accepts NULL. */
void p2p_engine_free(struct p2p_engine *engine);
