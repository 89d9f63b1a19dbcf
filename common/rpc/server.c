#include "common/rpc/server_parts.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/net/listener.h"
#include "common/net/socket.h"

enum {
    TLS_HANDSHAKE_BYTE = 0x16,
    SILENT_HOST_MS = 120000
};

void rpc_server_flush_soon(struct rpc_server *server)
{
    loop_soon(server->flush);
}

void connection_flush_soon(struct rpc_connection *connection)
{
    list_append(&connection->server->unflushed, &connection->in_unflushed, connection);
    rpc_server_flush_soon(connection->server);
}

static void connection_free(struct rpc_connection *connection)
{
    LIST_EACH (struct rpc_call, call, &connection->calls, in_connection)
        call_detach(call);
    agenda_cancel(&connection->server->agenda, &connection->alarm);
    list_remove(&connection->in_server);
    list_remove(&connection->in_unflushed);
    http2_fini(&connection->http2);
    free(connection);
}

static void on_connection_overdue(struct alarm *alarm)
{
    connection_free(CONTAINER_OF(alarm, struct rpc_connection, alarm));
}

static void close_after(struct rpc_connection *connection, int64_t delay_ms)
{
    agenda_set(&connection->server->agenda, &connection->alarm, clock_now_ms() + delay_ms,
               on_connection_overdue);
    rpc_server_flush_soon(connection->server);
}

/* Closing with unread input would reset the connection, and wipe out our last words. */
static void linger(struct rpc_connection *connection)
{
    connection->state = CONNECTION_LINGERING;
    shutdown(connection->http2.stream->fd, SHUT_WR);
    close_after(connection, LIMIT_LINGER_MS);
}

static void drain(struct rpc_connection *connection)
{
    char discarded[16 * KIB];
    if (recv(connection->http2.stream->fd, discarded, sizeof discarded, 0) == 0)
        connection_free(connection);
}

/* Answers in HTTP/1.1, the one protocol in which every mistaken caller can show a message. */
static void turn_away(struct rpc_connection *connection, const char *advice)
{
    char reply[512] = "";
    text_append(reply, sizeof reply,
                "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                "Connection: close\r\n\r\n%s\n",
                strlen(advice) + 1, advice);
    stream_write(connection->http2.stream, NULL, 0, reply, strlen(reply));
    log_refusal(connection->server->options.log, "turned %s away: %s", connection->address.text,
                advice);
    linger(connection);
}

/* The first bytes show a caller who uses the wrong scheme or version of HTTP. */
static void look_at_first_bytes(struct rpc_connection *connection)
{
    struct stream *stream = connection->http2.stream;
    char first[3];
    const ssize_t got = recv(stream->fd, first, sizeof first, MSG_PEEK);
    if (got > 0 && stream->ssl != NULL && first[0] != TLS_HANDSHAKE_BYTE) {
        stream_drop_tls(stream);
        turn_away(connection, "this port speaks TLS: use https://, with a client certificate");
    } else if (got > 0 && stream->ssl == NULL &&
               memcmp(first, NGHTTP2_CLIENT_MAGIC, (size_t)got) != 0) {
        turn_away(connection, "this port speaks HTTP/2 without TLS: use http:// and curl's "
                              "--http2-prior-knowledge");
    } else {
        connection->state = CONNECTION_SHAKING_HANDS;
    }
}

static bool has_chosen_http2(const SSL *ssl)
{
    const uint8_t *protocol;
    unsigned size;
    SSL_get0_alpn_selected(ssl, &protocol, &size);
    return size == 2 && memcmp(protocol, "h2", 2) == 0;
}

static void shake_hands(struct rpc_connection *connection)
{
    struct stream *stream = connection->http2.stream;
    const int result = http2_handshake(&connection->http2);
    if (result == 0)
        return;
    if (result < 0) {
        /* A health probe connects and leaves; that is not worth a line. */
        if (!stream->is_at_end && stream->error.os_errno == 0)
            log_refusal(connection->server->options.log, "handshake with %s: %s",
                        connection->address.text, stream->error.message);
        linger(connection);
    } else if (stream->ssl != NULL && !has_chosen_http2(stream->ssl)) {
        turn_away(connection, "this port speaks HTTP/2 only: offer h2, as curl's --http2 does");
    } else if (!http2_start(&connection->http2, TLS_SERVER, &call_callbacks, connection)) {
        linger(connection);
    } else {
        if (stream->ssl != NULL)
            connection->identity = identity_of_certificate(SSL_get0_peer_certificate(stream->ssl));
        connection->state = CONNECTION_OPEN;
    }
}

static void on_ready(int fd UNUSED, short events, void *context)
{
    struct rpc_connection *connection = context;
    if (connection->state == CONNECTION_LINGERING) {
        drain(connection);
        return;
    }
    if (connection->state == CONNECTION_NEW)
        look_at_first_bytes(connection);
    if (connection->state == CONNECTION_SHAKING_HANDS)
        shake_hands(connection);
    if (connection->state != CONNECTION_OPEN)
        return;
    if ((events & EV_READ) && http2_receive(&connection->http2, NULL) != MUSTER_OK)
        connection_free(connection);
    else
        connection_flush_soon(connection);
}

static void on_accepted(void *context, int fd)
{
    struct rpc_server *server = context;
    const bool is_full = server->connections.count >= LIMIT_CONNECTIONS;
    struct rpc_connection *connection = is_full ? NULL : calloc(1, sizeof *connection);
    if (connection == NULL) {
        log_refusal(server->options.log, "dropped a connection: %zu are open, and the limit is %d",
                    server->connections.count, LIMIT_CONNECTIONS);
        descriptor_close(fd);
        return;
    }
    const struct address address = socket_peer_address(fd);
    connection->server = server;
    connection->address = address_format(&address);
    connection->identity.kind = IDENTITY_UNCHECKED;
    list_append(&server->connections, &connection->in_server, connection);
    socket_expect_answers(fd, SILENT_HOST_MS);
    if (http2_init(&connection->http2, server->loop,
                   stream_new(fd, server->options.tls, TLS_SERVER), on_ready, connection))
        close_after(connection, LIMIT_HANDSHAKE_MS); /* Until its SETTINGS arrive. */
    else
        connection_free(connection);
}

static void attend_to_calls(struct rpc_server *server)
{
    struct rpc_call *call;
    while ((call = list_pop(&server->pending)) != NULL)
        call_attend(call);
}

/* No handler runs between before_sending and the last write, so nothing unstored can slip out. */
static void on_flush(int fd UNUSED, short events UNUSED, void *context)
{
    struct rpc_server *server = context;
    attend_to_calls(server);
    if (server->options.before_sending == NULL ||
        server->options.before_sending(server->options.context)) {
        struct rpc_connection *connection;
        while ((connection = list_pop(&server->unflushed)) != NULL) {
            if (http2_send(&connection->http2, NULL) != MUSTER_OK)
                connection_free(connection);
        }
    }
    loop_at(server->timer, agenda_next_ms(&server->agenda));
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct rpc_server *server = context;
    agenda_ring(&server->agenda, clock_now_ms());
    rpc_server_flush_soon(server);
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
    server->loop = loop;
    server->listener = listener_new(loop, fd, options->log, on_accepted, server);
    server->flush = evtimer_new(loop, on_flush, server);
    server->timer = evtimer_new(loop, on_timer, server);
    if (server->listener == NULL || server->flush == NULL || server->timer == NULL) {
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
    attend_to_calls(server);
    loop_event_free(server->flush);
    loop_event_free(server->timer);
    free(server);
}
