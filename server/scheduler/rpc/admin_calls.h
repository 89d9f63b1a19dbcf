/* Handlers of the calls with which an operator changes a job. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_abort_job;
rpc_handler handle_evict_node;
rpc_handler handle_scale_job;
rpc_handler handle_cancel_scaling;
