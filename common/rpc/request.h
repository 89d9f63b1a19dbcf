/* One call that a client makes on a channel. Use it only on the channel's loop. */
#pragma once

#include "common/base/arena.h"
#include "common/base/error.h"
#include "common/rpc/method.h"

struct channel_connection;
struct http2_callbacks;
struct rpc_channel;

/* The callbacks may start and cancel requests. They run from the loop, never from within an
 * rpc_request function. */
struct rpc_request_options {
    int64_t deadline_ms;
    /* If set, responses are allocated here. Otherwise a response is valid until `received`
     * returns. */
    struct arena *arena;
    void (*received)(void *context, const ProtobufCMessage *response);
    void (*drained)(void *context); /* All that was sent has been passed to the connection. */
    /* The last callback: the request is freed. */
    void (*done)(void *context, const muster_error *error);
    void *context;
    /* Alternating names and values, ending in NULL, within the limits on metadata. May be NULL. */
    const char *const *metadata;
    void (*header)(void *context, const char *name, const char *value, bool is_trailer);
};

/* Starts a call, and sends `message` unless it is NULL. Closes the sending side unless the method
 * streams requests. With a NULL method, the request only waits for a connection. Returns NULL if
 * memory ran out. */
struct rpc_request *rpc_request_start(struct rpc_channel *channel, const struct rpc_method *method,
                                      const ProtobufCMessage *message,
                                      const struct rpc_request_options *options);

/* Queues another message. Fails past LIMIT_UNSENT_BYTES: wait for `drained`. */
muster_status rpc_request_send(struct rpc_request *request, const ProtobufCMessage *message,
                               muster_error *error);

/* Closes the sending side, after the queued messages. */
void rpc_request_close(struct rpc_request *request);

/* Cancels the request without a callback. The pointer is invalid afterwards. Accepts NULL. */
void rpc_request_cancel(struct rpc_request *request);

/* Whether the request is left behind, which means that it runs on an old connection that the
 * channel has replaced, and keeps that connection open. False for NULL. */
bool rpc_request_is_left_behind(const struct rpc_request *request);

/* Gives up a request that is left behind. As after cancelling, the owner gets no more callbacks,
 * but the call stays open until the daemon ends it. */
void rpc_request_disown(struct rpc_request *request);

/* For channel.c: nghttp2's callbacks, whose context is the struct channel_connection. */
extern const struct http2_callbacks request_callbacks;

/* For channel.c: gives a waiting request a stream on a connection that is up. */
void request_submit(struct rpc_request *request, struct channel_connection *connection);

/* For channel.c: frees a request that has no stream any more. Its `done` callback gets `error`,
 * unless that is NULL. */
void request_abandon(struct rpc_request *request, const muster_error *error);
