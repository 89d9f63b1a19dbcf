/* The lines that the scheduler logs for its operator. */
#pragma once

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/rpc/server.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/rpc/service_state.h"

/* Logs a record that is marked RECORD_NOTABLE, if an operator would want to know of it. */
void operator_log_write(struct log *log, const struct record *record);

/* Logs what an admin did, or what an admin tried to do if `refusal` is not NULL. */
PRINTF_LIKE(5)
void service_audit(const struct service *service, const struct rpc_call *call,
                   const struct run *run, const muster_error *refusal, const char *format, ...);
