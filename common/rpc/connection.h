/* A connection that the RPC server has accepted. Its life is this:
 *
 * NEW. accept_queue.c has accepted the socket and waits for the first bytes. They show whether the
 * caller speaks TLS and HTTP/2 as the port does. A caller who does not is told what to change.
 *
 * HANDSHAKING. With TLS, the connection alternates between waiting for the caller and waiting in
 * the accept queue. Only the caller's time counts against the limit on a handshake.
 *
 * OPEN. HTTP/2 runs. The connection is admitted if its certificate has rights and the server has
 * room, and a timer then checks it for an expired certificate, unread responses and idleness. A
 * connection that is refused, or that loses its admission, stays open for a few seconds and answers
 * every call with the reason, since a TLS alert could not carry that.
 *
 * LINGERING. Our side is shut down, and input is discarded until the caller closes or a short time
 * has passed. Closing with unread input would reset the connection, and the caller could lose our
 * last reply.
 *
 * A connection that is not admitted counts as a stranger's, and may be dropped to make room for a
 * new one. A connection can be freed in any state, which cancels its calls. */
#pragma once

#include "common/rpc/server_data.h"

/* Starts HTTP/2, admits or refuses the caller, and reads what has come. May free the connection. */
void connection_open(struct rpc_connection *connection, const struct http2_callbacks *callbacks);

/* Handles libevent's `events` for an open or lingering connection, and may free it. */
void connection_on_ready(struct rpc_connection *connection, short events);

/* Called for each SETTINGS frame. The first ends the handshake and starts the periodic check. */
void connection_on_settings(struct rpc_connection *connection);

/* Sets the connection's one timer, replacing what it was set for. */
void connection_set_timer(struct rpc_connection *connection, int64_t delay_ms,
                          void (*fire)(struct timer *));

/* Takes the connection off the accept queue's lists, and lets another handshake begin. */
void connection_leave_accept_queue(struct rpc_connection *connection);

/* Closes an admitted connection unless the server's new credentials give it the same identity. */
void connection_recheck_identity(struct rpc_connection *connection);

/* Sends GOAWAY once: the connection takes no new calls, and ends after those that it has. */
void connection_send_goaway(struct rpc_connection *connection);

/* Cancels the connection's calls and puts it in the LINGERING state. */
void connection_linger(struct rpc_connection *connection);

void connection_free(struct rpc_connection *connection);
