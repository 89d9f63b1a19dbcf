/* The calls that move no model: PushMetrics, Enable, Disable and GetStatus. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_push_metrics;
rpc_handler handle_enable;
rpc_handler handle_disable;
rpc_handler handle_get_status;
