#include "common/rpc/server.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/net/listener.h"
#include "common/rpc/accept_queue.h"
#include "common/rpc/call_request.h"
#include "common/rpc/connection.h"
#include "common/rpc/server_data.h"

enum {
    ACCEPTS_PER_TURN = 256, /* Accepting is cheap, and a full backlog would cost callers seconds. */
    OTHER_FILES = 128,      /* Descriptors kept for the store, the ops port and reloading. */
    /* Descriptors kept so that a caller beyond the limit can still be told so. */
    STRANGERS_FILES = 64,
};

struct rpc_stats rpc_server_get_stats(const struct rpc_server *server)
{
    struct rpc_stats stats = server->counts;
    stats.connections = server->admitted_count;
    stats.strangers = server->connections.count - server->admitted_count;
    stats.unsent_bytes = server->unsent_bytes;
    stats.first_expiry_s = INT64_MAX;
    LIST_EACH (const struct rpc_connection, connection, &server->connections, in_server) {
        if (connection->is_admitted)
            stats.first_expiry_s = MIN(stats.first_expiry_s, connection->validity.end_s);
    }
    return stats;
}

void rpc_server_renew(struct rpc_server *server, struct credentials *credentials)
{
    credentials_hold(credentials);
    credentials_release(server->credentials);
    server->credentials = credentials;
    LIST_EACH (struct rpc_connection, connection, &server->connections, in_server) {
        if (connection->is_admitted)
            connection_recheck_identity(connection);
    }
}

struct revocations rpc_server_list_revoked(const struct rpc_server *server,
                                           const struct revocations *revocations)
{
    struct revocations found = {0};
    LIST_EACH (const struct rpc_connection, connection, &server->connections, in_server) {
        if (connection->is_admitted &&
            revocations_find(revocations, SSL_get0_verified_chain(connection->http2.stream->ssl)) !=
                NULL)
            revocations_add(&found, connection->identity.certificate);
    }
    revocations_sort(&found);
    return found;
}

static void notify_handlers(struct rpc_server *server)
{
    struct rpc_call *call;
    while ((call = list_pop(&server->pending)) != NULL)
        call_notify_handler(call);
}

/* No handler runs between before_sending and the last write, so no reply can acknowledge a change
 * that has not been stored. */
static void on_flush(int fd UNUSED, short events UNUSED, void *context)
{
    struct rpc_server *server = context;
    notify_handlers(server);
    if (server->options.before_sending == NULL ||
        server->options.before_sending(server->options.context)) {
        struct rpc_connection *connection;
        while ((connection = list_pop(&server->unflushed)) != NULL) {
            if (http2_send(&connection->http2, NULL) != MUSTER_OK)
                connection_linger(connection);
        }
    }
    const int64_t due_ms = timer_heap_next_ms(&server->timers);
    if (due_ms != server->timer_due_ms)
        loop_at(server->next_timer_event, server->timer_due_ms = due_ms);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct rpc_server *server = context;
    server->timer_due_ms = DEADLINE_NEVER;
    timer_heap_fire(&server->timers, clock_now_ms());
    rpc_server_flush_soon(server);
}

#define OR(stated, otherwise) ((stated) != 0 ? (stated) : (otherwise))

static void resolve_limits(struct rpc_server *server, const struct rpc_limits *stated)
{
    struct rpc_limits *limits = &server->limits;
    *limits = (struct rpc_limits){
        .connections = OR(stated->connections, LIMIT_CONNECTIONS),
        .strangers = OR(stated->strangers, LIMIT_STRANGERS),
        .handshakes = OR(stated->handshakes, LIMIT_HANDSHAKES),
        .handshake_ms = OR(stated->handshake_ms, LIMIT_HANDSHAKE_MS),
        .request_ms = OR(stated->request_ms, LIMIT_REQUEST_MS),
        .stall_ms = OR(stated->stall_ms, LIMIT_STALL_MS),
        .idle_ms = OR(stated->idle_ms, LIMIT_IDLE_MS),
        .unparsed_bytes = OR(stated->unparsed_bytes, LIMIT_UNPARSED_BYTES),
        .calls = OR(stated->calls, LIMIT_CALLS),
    };
    struct rlimit files = {RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur -= MIN(files.rlim_cur / 2, server->options.reserved_files);
    server->capacity = files.rlim_cur - MIN(files.rlim_cur / 3, OTHER_FILES);
    const size_t room = server->capacity - MIN(server->capacity / 8, STRANGERS_FILES);
    server->is_short_of_files = room < limits->connections;
    limits->connections = MIN(limits->connections, room);
}

struct rpc_server *rpc_server_new(struct event_base *loop, int fd,
                                  const struct rpc_server_options *options)
{
    struct rpc_server *server = calloc(1, sizeof *server);
    if (server == NULL) {
        descriptor_close(fd);
        return NULL;
    }
    server->options = *options;
    server->credentials = credentials_hold(options->credentials);
    resolve_limits(server, &options->limits);
    server->loop = loop;
    server->listener =
        listener_new(loop, fd, ACCEPTS_PER_TURN, options->log, accept_queue_on_accepted, server);
    server->flush = evtimer_new(loop, on_flush, server);
    server->next_timer_event = evtimer_new(loop, on_timer, server);
    server->turn = evtimer_new(loop, accept_queue_on_turn, server);
    if (server->listener == NULL || server->flush == NULL || server->next_timer_event == NULL ||
        server->turn == NULL) {
        rpc_server_free(server);
        return NULL;
    }
    return server;
}

void rpc_server_free(struct rpc_server *server)
{
    if (server == NULL)
        return;
    listener_free(server->listener);
    const bool may_send = server->connections.count == 0 ||
                          server->options.before_sending == NULL ||
                          server->options.before_sending(server->options.context);
    LIST_EACH (struct rpc_connection, connection, &server->connections, in_server) {
        nghttp2_session *session = connection->http2.session;
        if (may_send && connection->state == CONNECTION_OPEN &&
            http2_send(&connection->http2, NULL) == MUSTER_OK &&
            nghttp2_session_terminate_session(session, NGHTTP2_NO_ERROR) == 0)
            http2_send(&connection->http2, NULL);
        connection_free(connection);
    }
    notify_handlers(server);
    loop_event_free(server->flush);
    loop_event_free(server->next_timer_event);
    loop_event_free(server->turn);
    credentials_release(server->credentials);
    free(server);
}

int64_t rpc_server_queued_since_ms(const struct rpc_server *server)
{
    const struct rpc_connection *oldest = list_first(&server->handshakes_to_begin);
    return oldest != NULL ? oldest->last_activity_ms : 0;
}
