/* Handlers of the KeyValue service. */
#pragma once

#include "common/rpc/server.h"
#include "server/scheduler/core/model/job_data.h"

rpc_handler handle_set_value;
rpc_handler handle_append_value;
rpc_handler handle_add_value;
rpc_handler handle_compare_and_set;
rpc_handler handle_delete_value;
rpc_handler handle_get_value;
rpc_handler handle_wait_value;
rpc_handler handle_list_keys;

/* The `found` effect, which answers a GetValue, a WaitValue or a LookupRoute. */
void answer_found(void *context, void *caller, const struct entry *entry);
