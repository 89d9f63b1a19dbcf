/* One call that a client makes on a channel. Use it only on the channel's loop. */
#pragma once

#include "common/base/arena.h"
#include "common/base/error.h"
#include "common/rpc/method.h"

struct channel_connection;
struct http2_callbacks;
struct rpc_channel;

/* The callbacks may start and cancel requests. They never run from within a function here. */
struct rpc_request_options {
    int64_t deadline_ms;
    struct arena *arena; /* If set, responses live here; otherwise until `received` returns. */
    void (*received)(void *context, const ProtobufCMessage *response);
    void (*drained)(void *context); /* All that was sent has been passed to the connection. */
    void (*done)(void *context, const muster_error *error); /* The request is gone after this. */
    void *context;
    /* Names and values in turn, ending in NULL, within the limits on metadata; or NULL. */
    const char *const *metadata;
    void (*header)(void *context, const char *name, const char *value, bool is_trailer);
};

/* Sends `message`, if it is not NULL, and closes this side unless requests stream. Without a method
 * it only waits for a connection. NULL if memory ran out. */
struct rpc_request *rpc_request_start(struct rpc_channel *channel, const struct rpc_method *method,
                                      const ProtobufCMessage *message,
                                      const struct rpc_request_options *options);

/* Queues another message. Fails past LIMIT_UNSENT_BYTES: wait for `drained`. */
muster_status rpc_request_send(struct rpc_request *request, const ProtobufCMessage *message,
                               muster_error *error);
void rpc_request_close(struct rpc_request *request);

/* The request is gone after this, without a callback. Accepts NULL. */
void rpc_request_cancel(struct rpc_request *request);

/* Whether it keeps a connection open that the channel has moved on from. False for NULL. */
bool rpc_request_is_left_behind(const struct rpc_request *request);

/* For one that is left behind: as if cancelled, but it is for the daemon to end the call. */
void rpc_request_disown(struct rpc_request *request);

/* For channel.c: nghttp2's callbacks, whose context is the struct channel_connection. */
extern const struct http2_callbacks request_callbacks;

/* For channel.c: gives a waiting request a stream on a connection that is up. */
void request_submit(struct rpc_request *request, struct channel_connection *connection);

/* For channel.c: frees a request that has no stream any more. Its `done` callback gets `error`,
 * unless that is NULL. */
void request_abandon(struct rpc_request *request, const muster_error *error);
