/* Calls a server that runs on the same loop, and keeps what came back. */
#pragma once

#include "common/rpc/channel.h"

struct outcome {
    struct rpc_request *request;
    const ProtobufCMessage *last;
    int responses;
    int drains;
    bool is_done;
    muster_error error;
};

struct caller {
    struct event_base *loop;
    struct rpc_channel *channel;
    struct address address;
    struct arena arena;
    struct rpc_request_options options; /* The options that every call starts from. */
};

/* Makes the loop and a channel to a fresh loopback port. Returns the socket that listens there. */
int caller_init(struct caller *caller);

/* Makes the loop and a channel to a server that is already listening. */
void caller_open(struct caller *caller, const struct rpc_channel_options *options);
void caller_fini(struct caller *caller);

void caller_start(struct caller *caller, const struct rpc_method *method,
                  const ProtobufCMessage *message, int64_t deadline_ms, struct outcome *outcome);

/* Starts a call without a deadline, and runs the loop until it ends. */
struct outcome caller_call(struct caller *caller, const struct rpc_method *method,
                           const ProtobufCMessage *message);

#define RUN_UNTIL(caller, condition)                                                               \
    while (!(condition))                                                                           \
    event_base_loop((caller)->loop, EVLOOP_ONCE)
