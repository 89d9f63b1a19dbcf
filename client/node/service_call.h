/* A call that a program makes to the scheduler's services: its checks, its id and its answer. */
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

/* Each of these does nothing once an earlier one has failed. */
void service_call_init(struct service_call *call, muster_node *node, muster_error *error);
void service_call_check_name(struct service_call *call, const char *what, const char *name,
                             size_t limit_bytes);
ProtobufCBinaryData service_call_check_bytes(struct service_call *call, const char *what,
                                             const void *data, size_t size, size_t limit_bytes);
void service_call_check_timeout(struct service_call *call, int64_t timeout_ms);

/* The node's lease, or "" if the call has failed. */
char *service_call_lease(const struct service_call *call);

/* `wait_ms` is how long the scheduler has been asked to wait. NULL on failure. */
const void *service_call_make(struct service_call *call, const struct rpc_method *method,
                              const ProtobufCMessage *request, int64_t wait_ms);

/* The same for a request that has the call's request id, and does not wait. */
const void *service_call_change(struct service_call *call, const struct rpc_method *method,
                                const ProtobufCMessage *request);

/* Frees the responses, and puts `action "name"` before an error. The name may be NULL. */
muster_status service_call_fini(struct service_call *call, const char *action, const char *name);
