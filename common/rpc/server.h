/* A gRPC server on a libevent loop. The same paths take Connect's unary calls, in JSON or binary,
 * and answer a JSON request for a stream with one object a line.
 *
 * Nothing here calls a handler or an observer from within a function that they called. */
#pragma once

#include "common/base/log.h"
#include "common/net/loop.h"
#include "common/net/tls.h"
#include "common/rpc/method.h"

struct rpc_call;

/* Gets each request, which is valid until it returns. Where requests stream, it is called once
 * more with NULL after the last. It must finish the call, now or later; if later, it must observe
 * the call, to learn of its cancellation. */
typedef void rpc_handler(void *context, struct rpc_call *call, const ProtobufCMessage *request);

#define RPC_KIND(kind) (1U << (kind))

struct rpc_route {
    const struct rpc_method *method;
    unsigned kinds; /* RPC_KIND of each certificate that may call it. */
    rpc_handler *handle;
};

struct rpc_server_options {
    SSL_CTX *tls; /* NULL to serve in the clear, and to check nobody. */
    struct log *log;
    const struct rpc_route *routes;
    size_t route_count;
    void *context;
    /* If set, runs once for each batch of replies, before any of them leaves. While it returns
     * false they stay. This is where a service stores what it is about to acknowledge. */
    bool (*before_sending)(void *context);
};

/* Takes the listening socket, even when it fails. What the options point to must outlive it. */
struct rpc_server *rpc_server_new(struct event_base *loop, int fd,
                                  const struct rpc_server_options *options);

/* Says goodbye to callers where it can at once, and cancels every unfinished call. */
void rpc_server_free(struct rpc_server *server);

/* Makes before_sending run soon, even if there is nothing to send. */
void rpc_server_flush_soon(struct rpc_server *server);

struct rpc_observer {
    /* The caller left, its deadline passed, or it reads too slowly. The call is gone after this. */
    void (*cancelled)(void *context, void *item);
    /* Optional: everything that was sent has been passed to the connection. */
    void (*drained)(void *context, void *item);
};

void rpc_call_observe(struct rpc_call *call, const struct rpc_observer *observer, void *item);
void *rpc_call_item(const struct rpc_call *call);
const struct identity *rpc_call_identity(const struct rpc_call *call);
int64_t rpc_call_deadline_ms(const struct rpc_call *call);

/* Queues one response. Past LIMIT_UNSENT_BYTES on its connection, the call is cancelled. */
void rpc_call_send(struct rpc_call *call, const ProtobufCMessage *response);

/* Ends the call, which is gone after this. A NULL error is success. */
void rpc_call_finish(struct rpc_call *call, const muster_error *error);

/* Sends, and finishes with success. */
void rpc_call_reply(struct rpc_call *call, const ProtobufCMessage *response);

/* While paused, a call gets no more requests, and its caller soon runs out of window. */
void rpc_call_pause(struct rpc_call *call, bool is_paused);
