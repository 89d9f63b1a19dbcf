/* Answers a served call, ends it and frees it. call.h describes a call's whole life. */
#pragma once

#include "common/rpc/server_data.h"

/* Implements rpc_call_send. */
void call_queue_response(struct rpc_call *call, const ProtobufCMessage *response);

/* Sets the outcome unless the call has one. A NULL error is success. A handler that still holds the
 * call will see it cancelled. */
void call_end(struct rpc_call *call, const muster_error *error);

/* Sends the outcome if the call has ended and the caller is ready for it. */
void call_respond(struct rpc_call *call);

/* Ends the call by resetting its stream, and discards its unsent responses. */
void call_reset(struct rpc_call *call, uint32_t http2_error);

/* Logs who called what, and the error. `write` is log_refusal or log_denial. */
void call_log_refusal(const struct rpc_call *call, void (*write)(struct log *, const char *, ...),
                      const muster_error *error);

/* If a handler holds the call, has the next flush run call_notify_handler. */
void call_notify_handler_soon(struct rpc_call *call);

/* Frees the request bytes that have not been decoded. */
void call_drop_received(struct rpc_call *call);

/* Records that the call's stream has closed, and frees the call unless a handler holds it. */
void call_detach(struct rpc_call *call);

/* Records that the handler no longer holds the call, and frees it if its stream has closed. */
void call_release(struct rpc_call *call);
