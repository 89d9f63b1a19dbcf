/* Handlers of the calls with which a node registers, sends heartbeats, watches events and ends. */
#pragma once

#include "common/pki/identity.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/server.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"

rpc_handler handle_register;
rpc_handler handle_heartbeat;
rpc_handler handle_finish;
rpc_handler handle_watch_events;
rpc_handler handle_leave_job;
rpc_handler handle_abort;
rpc_handler handle_fail;
rpc_handler handle_report_refusal;

/* The result borrows from both arguments. */
struct registration service_read_registration(const Muster__V1__RegisterRequest *request,
                                              const struct identity *identity);

/* Converts a call's description, cutting and escaping what is out of bounds. */
struct call_report service_read_call(const Muster__V1__Call *call);

/* The `finished` effect, which answers a Finish. */
void answer_finished(void *context, void *caller, const struct node *node, bool have_all_finished);

/* The `pushed` effect, which sends an event on a node's stream. */
void answer_event(void *context, void *caller, const struct job_event *event);
