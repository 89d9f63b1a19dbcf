/* Handlers of a launcher's calls. Each answer_ function is the effect of the same name, and sends a
 * message on the launcher's stream. */
#pragma once

#include "common/rpc/server.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/types.h"

rpc_handler handle_launch;
rpc_handler handle_report_processes;

void answer_placed(void *context, void *caller, const struct launcher *launcher);

void answer_still_waiting(void *context, void *caller, const char *why);

void answer_launch_failed(void *context, void *caller, const struct cause *cause);

void answer_launch_succeeded(void *context, void *caller);
