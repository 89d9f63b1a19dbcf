/* Handlers of the calls that only read: jobs, nodes, events, log lines and routes. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_get_job;
rpc_handler handle_list_nodes;
rpc_handler handle_list_jobs;
rpc_handler handle_list_events;
rpc_handler handle_list_logs;
rpc_handler handle_list_routes;
