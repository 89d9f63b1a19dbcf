/* Handlers of the calls that help nodes to reach each other, and to find out why they cannot. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_signal_peer;
rpc_handler handle_describe_scheduler;
