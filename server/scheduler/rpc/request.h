/* What most handlers do first and last: advance the scheduler, find the request's node or run, and
 * reply. */
#pragma once

#include "common/base/error.h"
#include "common/rpc/server.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/rpc/service_state.h"

static inline struct byte_string bytes_of(ProtobufCBinaryData data)
{
    return (struct byte_string){data.data, data.len};
}

/* Returns the time to give the scheduler, which counts from 1970 and never jumps. */
int64_t service_now_ms(const struct service *service);

/* Advances the scheduler to the present, and returns it. Every handler starts with this. */
struct scheduler *service_scheduler(struct service *service);

/* Sends the response if `status` is MUSTER_OK, and otherwise the error. */
void service_reply(struct rpc_call *call, const ProtobufCMessage *response,
                   const muster_error *error, muster_status status);

/* Returns the lease's node and renews the lease, or refuses the call and returns NULL. */
struct node *service_find_node(struct service *service, struct rpc_call *call, const char *lease);

/* Returns a little less than the time to the call's deadline, so that the caller is told who was
 * missing before it gives up. */
int64_t service_max_wait_ms(const struct rpc_call *call);

/* Refuses the call unless `status` is MUSTER_OK. If the call is blocked, arranges for its waiter to
 * be withdrawn when the caller cancels. */
void service_refuse_or_wait(struct rpc_call *call, muster_status status, struct waiter *waiter,
                            const muster_error *error);

/* Returns a hash of the request. Returns 0 if it has no request id, or memory ran out. */
uint64_t service_digest(const char *request_id, const ProtobufCMessage *request);

/* Describes the lease's node as a requester, or refuses the call and returns false. */
bool service_find_requester(struct service *service, struct rpc_call *call, const char *lease,
                            const char *request_id, const ProtobufCMessage *request,
                            struct requester *out);

/* Reads a page token, which is the number of the page's first item. Refuses the call and returns
 * false if it is not a number. */
bool service_read_page_token(struct rpc_call *call, const char *token, int64_t *first);

/* Returns the run, or refuses the call and returns NULL. */
struct run *service_find_run(struct service *service, struct rpc_call *call, const char *job,
                             const char *run_id);
