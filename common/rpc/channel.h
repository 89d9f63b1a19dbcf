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
#include "common/rpc/channel_options.h"
#include "common/rpc/method.h"
#include "common/rpc/request.h"
#include "common/trust/credentials.h"

/* Copies the options, and does not connect yet. Returns NULL if memory, descriptors or threads ran
 * out. */
struct rpc_channel *rpc_channel_new(struct event_base *loop,
                                    const struct rpc_channel_options *options);

/* Drops every request without calling its callbacks. Do not call it from a request's callback. */
void rpc_channel_free(struct rpc_channel *channel);

/* Returns the local address of the latest connection that came up. */
const struct address *rpc_channel_local_address(const struct rpc_channel *channel);
