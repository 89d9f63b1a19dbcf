/* The calls that bring tensors: Upload, Update, PushWeights and NewInstance. An upload first asks
 * the replica whether it would count, and then waits for a transfer slot. Its tensors are checked
 * on their way into a draft file, and only the complete draft is proposed. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_upload;
rpc_handler handle_update;
rpc_handler handle_push_weights;
rpc_handler handle_new_instance;
