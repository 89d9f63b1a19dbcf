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

struct rpc_call;

struct rpc_observer {
    /* The caller left, its deadline passed, or it reads too slowly. The call is gone after this. */
    void (*cancelled)(void *context, void *item);
    /* Optional: everything that was sent has been passed to the connection. */
    void (*drained)(void *context, void *item);
};

void rpc_call_observe(struct rpc_call *call, const struct rpc_observer *observer, void *item);
void *rpc_call_item(const struct rpc_call *call);
const struct identity *rpc_call_identity(const struct rpc_call *call);
const char *rpc_call_address(const struct rpc_call *call);
int64_t rpc_call_deadline_ms(const struct rpc_call *call);

enum metadata_place {
    METADATA_OF_REQUEST,
    METADATA_OF_HEADERS,
    METADATA_OF_TRAILERS,
    METADATA_PLACES
};

/* The request's header of that name, if the route reads metadata; or NULL. A binary one is base64.
 */
const char *rpc_call_find_metadata(const struct rpc_call *call, const char *name);

/* For a gRPC call's headers, before its first response, or for its trailers. The value must be fit
 * for a header. False if that would pass LIMIT_METADATA_BYTES. */
bool rpc_call_add_metadata(struct rpc_call *call, enum metadata_place place, const char *name,
                           const char *value);

/* Queues one response. Past a limit on unsent bytes, the call is cancelled. */
void rpc_call_send(struct rpc_call *call, const ProtobufCMessage *response);

/* Ends the call, which is gone after this. A NULL error is success. */
void rpc_call_finish(struct rpc_call *call, const muster_error *error);

/* Sends, and finishes with success. */
void rpc_call_reply(struct rpc_call *call, const ProtobufCMessage *response);

/* While paused, a call gets no more requests, and its caller soon runs out of window. */
void rpc_call_pause(struct rpc_call *call, bool is_paused);
