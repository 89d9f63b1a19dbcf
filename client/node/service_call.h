/* One call from the program to the scheduler's services, with its checks, its request id and its
 * answer. The first failure is kept in `status`, and every later check or request then does
 * nothing, so a caller need look only at the result of service_call_fini. */
#pragma once

#include <muster/node.h>

#include "common/base/arena.h"
#include "common/base/limits.h"
#include "common/protocol/scheduler/methods.h"

struct service_call {
    muster_node *node;
    char request_id[24];
    struct arena arena; /* Holds the responses. */
    muster_status status;
    muster_error *error;
};

/* Starts a call with a fresh request id. A NULL or inherited node fails it. */
void service_call_init(struct service_call *call, muster_node *node, muster_error *error);

/* Fails the call unless `name` is a valid, non-empty name. `what` describes it in the error. */
void service_call_check_name(struct service_call *call, const char *what, const char *name,
                             size_t limit_bytes);

/* Fails the call if the bytes are missing or past the limit. Returns them in the form that a
 * request needs. */
ProtobufCBinaryData service_call_check_bytes(struct service_call *call, const char *what,
                                             const void *data, size_t size, size_t limit_bytes);

/* Fails the call unless the timeout is from 0 to a year. */
void service_call_check_timeout(struct service_call *call, int64_t timeout_ms);

/* The node's lease, or "" if the call has failed. */
char *service_call_lease(const struct service_call *call);

/* Sends the request and blocks for its response. `wait_ms` is how long the request asks the
 * scheduler to wait. Returns NULL on failure. */
const void *service_call_make(struct service_call *call, const struct rpc_method *method,
                              const ProtobufCMessage *request, int64_t wait_ms);

/* Like service_call_make, for a request that changes something and carries the call's request id.
 * It takes effect once, however often it is retried. The request must not ask the scheduler to
 * wait. */
const void *service_call_change(struct service_call *call, const struct rpc_method *method,
                                const ProtobufCMessage *request);

/* Frees the responses and returns the call's status, with `action "name"` put before an error's
 * message. The name may be NULL. */
muster_status service_call_fini(struct service_call *call, const char *action, const char *name);
