/* Handlers of a node's calls about events, log lines, barriers and routes. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_send_event;
rpc_handler handle_log;
rpc_handler handle_barrier;
rpc_handler handle_register_route;
rpc_handler handle_lookup_route;
rpc_handler handle_delete_route;

/* The `passed` effect, which answers a Barrier. */
void answer_passed(void *context, void *caller);
