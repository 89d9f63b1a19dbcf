/* What a handler can do with a call that it serves. Use it only on the server's loop.
 *
 * The life of a call:
 *
 * 1. The caller opens an HTTP/2 stream. call_request.c creates the call, reads its headers, finds
 * its route, and checks the content type, the deadline and the caller's kind of certificate. A
 * call that fails a check is answered without reaching a handler.
 *
 * 2. Request bytes collect until a message is whole. The message is decoded and passed to the
 * route's handler, which from then on holds the call.
 *
 * 3. The handler sends responses, now or later. call_response.c queues them, and they leave in the
 * server's next flush, after the service's before_sending has allowed it.
 *
 * 4. The first outcome that is set ends the call. Usually the handler sets it, with
 * rpc_call_finish. If the deadline passes, the caller leaves or a limit is exceeded first, the
 * next flush calls the handler's observer's `cancelled`, and the handler no longer holds the call.
 *
 * 5. The call is freed when its stream has closed and no handler holds it, in either order. */
#pragma once

#include "common/base/error.h"
#include "common/pki/identity.h"
#include "common/rpc/method.h"
#include "common/rpc/server_options.h"

/* Sets the callbacks of a call that the handler keeps. They get the server's context and `item`. */
void rpc_call_observe(struct rpc_call *call, const struct rpc_observer *observer, void *item);
void *rpc_call_item(const struct rpc_call *call);
const struct identity *rpc_call_identity(const struct rpc_call *call);
const char *rpc_call_address(const struct rpc_call *call);
int64_t rpc_call_deadline_ms(const struct rpc_call *call);

/* Returns the request's header of that name, or NULL. The route must set reads_metadata. A binary
 * header is in base64. */
const char *rpc_call_find_metadata(const struct rpc_call *call, const char *name);

/* Adds metadata to a gRPC call's headers, before its first response, or to its trailers. The value
 * must be valid in a header. Returns false if it would exceed LIMIT_METADATA_BYTES. */
bool rpc_call_add_metadata(struct rpc_call *call, enum metadata_place place, const char *name,
                           const char *value);

/* Queues one response. Past a limit on unsent bytes, the call is cancelled. */
void rpc_call_send(struct rpc_call *call, const ProtobufCMessage *response);

/* Ends the call, which is invalid afterwards. A NULL error is success. */
void rpc_call_finish(struct rpc_call *call, const muster_error *error);

/* Sends one response, and finishes the call with success. */
void rpc_call_reply(struct rpc_call *call, const ProtobufCMessage *response);

/* Pauses or resumes a stream of requests. A paused call's handler gets none, and flow control soon
 * stops the caller. */
void rpc_call_pause(struct rpc_call *call, bool is_paused);
