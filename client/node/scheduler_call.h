/* Calls to the scheduler from the program's threads, which block while the control thread does the
 * work.
 *
 * Every wait here ends early if the node fails, is interrupted, is being freed or has lost its
 * scheduler. A deadline moves on by any time in which the job is suspended. The node must have a
 * scheduler. */
#pragma once

#include <muster/node.h>

#include <stdatomic.h>

#include "common/rpc/channel.h"

/* Waits for a flag that control_raise sets. It returns MUSTER_OK at the deadline too, so check the
 * flag afterwards. */
muster_status node_await(muster_node *node, const atomic_bool *flag, int64_t deadline_ms,
                         muster_error *error);

/* Makes one RPC, and repeats it for as long as the scheduler is unavailable. The response lives in
 * the arena. With a NULL method, this only waits for a connection. */
muster_status node_call(muster_node *node, const struct rpc_method *method,
                        const ProtobufCMessage *request, int64_t deadline_ms, struct arena *arena,
                        const void **response, muster_error *error);

/* Like node_call, but gives MUSTER_ABORTED soon after the flag `unless` is set. `unless` may be
 * NULL. */
muster_status node_call_unless(muster_node *node, const atomic_bool *unless,
                               const struct rpc_method *method, const ProtobufCMessage *request,
                               int64_t deadline_ms, struct arena *arena, const void **response,
                               muster_error *error);

/* Sends a request once and ignores the outcome. Unlike the functions above, this is for the control
 * thread, and does not block. */
void node_send_once(muster_node *node, const struct rpc_method *method,
                    const ProtobufCMessage *request);
