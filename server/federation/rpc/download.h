/* The calls that send a model to the caller: Start, GetModel and PullAggregate. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_start;
rpc_handler handle_get_model;
rpc_handler handle_pull_aggregate;
