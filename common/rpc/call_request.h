/* Reads a served call, from its first header to its handler. call.h describes a call's whole life.
 */
#pragma once

#include "common/rpc/server_data.h"

/* nghttp2's callbacks for a served connection. Their context is the struct rpc_connection. */
extern const struct http2_callbacks call_callbacks;

/* Tells the handler that holds the call what has happened: cancellation, drained responses, or
 * requests that waited during a pause. It may free the call. */
void call_notify_handler(struct rpc_call *call);
