/* A gRPC client on a libevent loop. It connects when a request needs it, looks the name up each
 * time, and pauses longer after each failure. A request waits for one attempt and fails with it;
 * whether to try again is the caller's choice.
 *
 * MUSTER_UNAVAILABLE is worth retrying. A refused certificate is MUSTER_UNAUTHENTICATED, and a
 * port that speaks another protocol is MUSTER_FAILED_PRECONDITION. */
#pragma once

#include "common/base/arena.h"
#include "common/net/address.h"
#include "common/net/loop.h"
#include "common/rpc/method.h"
#include "common/trust/credentials.h"

struct rpc_channel_options {
    struct address target;
    struct credentials *credentials; /* NULL to speak in the clear. The channel holds them. */
    /* Whether to read them again when their files change. With a new certificate, it moves to a new
     * connection once the daemon has accepted that. */
    bool follows_files;
    char
        server_name[LIMIT_HOST_BYTES + 1]; /* If not empty, checked instead of the target's host. */
    enum identity_kind kind;               /* A daemon that calls itself another kind is refused. */
    int64_t silent_host_ms;                /* When to give up on a host that stopped answering. */
};

/* NULL if memory, descriptors or threads ran out. */
struct rpc_channel *rpc_channel_new(struct event_base *loop,
                                    const struct rpc_channel_options *options);

/* Drops every request without a callback. Not from within one. */
void rpc_channel_free(struct rpc_channel *channel);

/* This end of the latest connection that came up. */
const struct address *rpc_channel_local_address(const struct rpc_channel *channel);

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
