/* A gRPC server on a libevent loop. The same paths take Connect's unary calls, in JSON or binary,
 * and answer a JSON request for a stream with one object a line.
 *
 * Nothing here calls a handler or an observer from within a function that they called. */
#pragma once

#include "common/base/log.h"
#include "common/net/loop.h"
#include "common/rpc/call.h"
#include "common/rpc/flush.h"
#include "common/rpc/method.h"
#include "common/rpc/server_options.h"
#include "common/trust/credentials.h"

/* Takes the listening socket, even when it fails. The log and the routes must outlive it. */
struct rpc_server *rpc_server_new(struct event_base *loop, int fd,
                                  const struct rpc_server_options *options);

/* Says goodbye to callers where it can at once, and cancels every unfinished call. */
void rpc_server_free(struct rpc_server *server);

/* New connections get these. An open one is dismissed if they refuse its certificate, or give it
 * another identity. */
void rpc_server_renew(struct rpc_server *server, struct credentials *credentials);

/* The certificates of callers with any link of their chain among `revocations`, as memory allows.
 */
struct revocations rpc_server_list_revoked(const struct rpc_server *server,
                                           const struct revocations *revocations);

/* When the oldest caller came whose handshake we have not begun, or 0. They are served in order. */
int64_t rpc_server_queued_since_ms(const struct rpc_server *server);

/* It looks at every connection. */
struct rpc_stats rpc_server_get_stats(const struct rpc_server *server);
