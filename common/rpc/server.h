/* A gRPC server on a libevent loop. The same paths accept Connect's unary calls, in JSON or binary,
 * and answer a JSON request for a stream with one object a line.
 *
 * Use it only on the loop's thread. A handler or an observer is never re-entered from a function
 * that it calls. connection.h describes the life of a connection, and call.h that of a call. */
#pragma once

#include "common/base/log.h"
#include "common/net/loop.h"
#include "common/rpc/call.h"
#include "common/rpc/flush.h"
#include "common/rpc/method.h"
#include "common/rpc/server_options.h"
#include "common/trust/credentials.h"

/* Takes ownership of the listening socket, even on failure. The log and the routes must outlive the
 * server. Returns NULL if memory ran out. */
struct rpc_server *rpc_server_new(struct event_base *loop, int fd,
                                  const struct rpc_server_options *options);

/* Sends GOAWAY where that needs no waiting, and cancels every unfinished call. Accepts NULL. */
void rpc_server_free(struct rpc_server *server);

/* Uses these credentials for new connections. An open connection is closed if they refuse its
 * certificate, or give it another identity. */
void rpc_server_renew(struct rpc_server *server, struct credentials *credentials);

/* Lists the certificates of connected callers whose chain has a certificate in `revocations`. The
 * list may be incomplete if memory ran out. Free it with revocations_fini. */
struct revocations rpc_server_list_revoked(const struct rpc_server *server,
                                           const struct revocations *revocations);

/* Returns when the oldest connection arrived whose handshake has not begun, or 0 if there is none.
 * Handshakes begin in order of arrival. */
int64_t rpc_server_queued_since_ms(const struct rpc_server *server);

/* Takes time in proportion to the number of connections. */
struct rpc_stats rpc_server_get_stats(const struct rpc_server *server);
