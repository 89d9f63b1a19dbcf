/* Handlers of the calls about groups and instances. */
#pragma once

#include "common/rpc/server.h"
#include "server/scheduler/core/model/group_data.h"

rpc_handler handle_complete_group;
rpc_handler handle_list_members;
rpc_handler handle_leave_group;
rpc_handler handle_report_done;
rpc_handler handle_complete_instance;

/* The `group_formed` effect, which answers a CompleteGroup. */
void answer_group_formed(void *context, void *caller, const struct member *member);

/* The `instance_resolved` effect, which answers a CompleteInstance. */
void answer_instance(void *context, void *caller, const struct instance *instance);
