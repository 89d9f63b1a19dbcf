/* Asks for the server's next flush, in which server.c notifies handlers, sends what is queued and
 * rearms the timer. Deferring this work batches writes, and keeps handlers from being re-entered.
 */
#pragma once

struct rpc_connection;
struct rpc_server;

/* Schedules a flush, so that before_sending runs even if there is nothing to send. */
void rpc_server_flush_soon(struct rpc_server *server);

/* Has the next flush send what the connection has queued. */
void connection_flush_soon(struct rpc_connection *connection);
