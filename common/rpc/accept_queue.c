#include "common/rpc/accept_queue.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/net/socket.h"
#include "common/rpc/call_request.h"
#include "common/rpc/connection.h"
#include "common/rpc/server_data.h"

enum {
    TLS_HANDSHAKE_BYTE = 0x16,
    SILENT_HOST_MS = 120000,
    TURN_MS = 20,
    SLOW_HANDSHAKE_MS =
        /* A handshake whose caller has been silent this long may be dropped to make room for
         * another. */
        2000,
};

static void on_silence(struct timer *timer)
{
    struct rpc_connection *connection = CONTAINER_OF(timer, struct rpc_connection, timer);
    log_refusal(connection->server->options.log,
                "dropped %s: it did not finish its handshake within the limit of %s",
                connection->address.text,
                text_duration(connection->server->limits.handshake_ms).text);
    connection_free(connection);
}

/* Puts the connection in the list `among` to wait for the caller. This wait counts against the
 * caller's time for the handshake. */
static void await_caller(struct rpc_connection *connection, struct list *among)
{
    connection->last_activity_ms = clock_now_ms();
    list_append(among, &connection->in_accept_queue, connection);
    connection_set_timer(connection, connection->handshake_left_ms, on_silence);
}

/* Queues the connection for the server's next step. Time in the queue does not count against the
 * caller. */
static void enqueue(struct rpc_connection *connection, struct list *queue)
{
    struct rpc_server *server = connection->server;
    connection->handshake_left_ms -= clock_now_ms() - connection->last_activity_ms;
    event_del(connection->http2.readable);
    event_del(connection->http2.writable);
    timer_heap_cancel(&server->timers, &connection->timer);
    list_append(queue, &connection->in_accept_queue, connection);
    loop_after(server->turn, 0);
}

/* Answers in HTTP/1.1, in which most mistaken callers can show a message. */
static void reject_in_http1(struct rpc_connection *connection, const char *advice)
{
    char reply[512] = "";
    text_append(reply, sizeof reply,
                "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                "Connection: close\r\n\r\n%s\n",
                strlen(advice) + 1, advice);
    stream_write(connection->http2.stream, NULL, 0, reply, strlen(reply));
    log_refusal(connection->server->options.log, "turned %s away: %s", connection->address.text,
                advice);
    connection->server->counts.refused_connections++;
    connection_linger(connection);
}

/* A caller that began in plain HTTP/2 cannot read an HTTP/1.1 reply. So its connection is opened
 * without being admitted, and its calls fail with the advice. */
static void ask_for_tls(struct rpc_connection *connection, bool speaks_http2)
{
    static const char advice[] = "this port speaks TLS: use https://, with a client certificate";
    struct rpc_server *server = connection->server;
    if (!speaks_http2 || server->unsafe.count == LIMIT_UNSAFE_CONNECTIONS) {
        reject_in_http1(connection, advice);
        return;
    }
    list_append(&server->unsafe, &connection->in_unsafe, connection);
    connection->identity =
        (struct identity){.kind = IDENTITY_STRANGER, .name = "a caller without TLS"};
    error_set(&connection->rejection, MUSTER_FAILED_PRECONDITION,
              "%s, and neither -plaintext nor --insecure", advice);
    connection_open(connection, &call_callbacks);
}

/* Peeks at the first bytes, which reveal a caller that uses the wrong scheme or version of HTTP. */
static void look_at_first_bytes(struct rpc_connection *connection)
{
    const bool wants_tls = connection->server->credentials != NULL;
    char first[3];
    const ssize_t got = recv(connection->http2.stream->fd, first, sizeof first, MSG_PEEK);
    if (got <= 0) {
        connection_free(connection); /* A health probe connects and leaves. */
    } else if (wants_tls && first[0] != TLS_HANDSHAKE_BYTE) {
        ask_for_tls(connection,
                    got == sizeof first && memcmp(first, NGHTTP2_CLIENT_MAGIC, sizeof first) == 0);
    } else if (wants_tls) {
        connection->state = CONNECTION_HANDSHAKING;
        enqueue(connection, &connection->server->handshakes_to_begin);
    } else if (memcmp(first, NGHTTP2_CLIENT_MAGIC, (size_t)got) != 0) {
        reject_in_http1(connection, "this port speaks HTTP/2 without TLS: use http:// and curl's "
                                    "--http2-prior-knowledge, or grpcurl's -plaintext");
    } else {
        connection_open(connection, &call_callbacks);
    }
}

static void on_ready(int fd UNUSED, short events, void *context)
{
    struct rpc_connection *connection = context;
    if (connection->state == CONNECTION_NEW)
        look_at_first_bytes(connection);
    else if (connection->state == CONNECTION_HANDSHAKING)
        enqueue(connection, &connection->server->handshakes_to_continue);
    else
        connection_on_ready(connection, events);
}

static bool has_chosen_http2(const SSL *ssl)
{
    const uint8_t *protocol;
    unsigned size;
    SSL_get0_alpn_selected(ssl, &protocol, &size);
    return size == 2 && memcmp(protocol, "h2", 2) == 0;
}

static void continue_handshake(struct rpc_connection *connection)
{
    struct rpc_server *server = connection->server;
    struct stream *stream = connection->http2.stream;
    event_add(connection->http2.readable, NULL);
    const int result = http2_handshake(&connection->http2);
    if (result == 0) {
        await_caller(connection, &server->handshakes_awaiting_caller);
    } else if (result < 0) {
        if (!stream->is_at_end && stream->error.os_errno == 0) {
            log_refusal(server->options.log, "handshake with %s: %s", connection->address.text,
                        stream->error.message);
            server->counts.refused_connections++;
        }
        connection_linger(connection);
    } else if (!has_chosen_http2(stream->ssl)) {
        reject_in_http1(connection,
                        "this port speaks HTTP/2 only: offer h2, as curl's --http2 does");
    } else {
        connection_open(connection, &call_callbacks);
    }
}

static void begin(struct rpc_connection *connection)
{
    struct rpc_server *server = connection->server;
    struct stream *stream = connection->http2.stream;
    /* Skip the costly signature if the caller has hung up while it was queued. */
    const bool has_left = poll(&(struct pollfd){stream->fd, POLLRDHUP}, 1, 0) > 0;
    if (has_left || !stream_start_tls(stream, server->credentials->context, TLS_SERVER)) {
        connection_free(connection);
        return;
    }
    connection->handshake_credentials = credentials_hold(server->credentials);
    server->handshake_count++;
    continue_handshake(connection);
}

/* Advances one handshake. Returns false if nothing can be done until a caller answers, or has been
 * silent for SLOW_HANDSHAKE_MS. */
static bool take_step(struct rpc_server *server)
{
    struct rpc_connection *oldest = list_first(&server->handshakes_awaiting_caller);
    if (server->handshakes_to_continue.count > 0) {
        continue_handshake(list_pop(&server->handshakes_to_continue));
    } else if (server->handshakes_to_begin.count == 0) {
        return false;
    } else if (server->handshake_count < server->limits.handshakes) {
        begin(list_pop(&server->handshakes_to_begin));
    } else if (clock_now_ms() < oldest->last_activity_ms + SLOW_HANDSHAKE_MS) {
        loop_at(server->turn, oldest->last_activity_ms + SLOW_HANDSHAKE_MS);
        return false;
    } else {
        log_refusal(server->options.log,
                    "dropped %s: its handshake was the slowest of the %zu that may be unfinished",
                    oldest->address.text, server->limits.handshakes);
        server->counts.refused_connections++;
        connection_free(oldest);
    }
    return true;
}

void accept_queue_on_turn(int fd UNUSED, short events UNUSED, void *context)
{
    struct rpc_server *server = context;
    const int64_t end_ms = clock_now_ms() + TURN_MS;
    while (take_step(server)) {
        if (clock_now_ms() >= end_ms) {
            /* Even with no delay, the loop polls its sockets before it runs this timer again. */
            loop_after(server->turn, 0);
            return;
        }
    }
}

/* At a limit, drops the oldest connection that keeps the server waiting, so that idle connections
 * cannot lock members out. Returns false if there is none to drop. */
static bool make_room(struct rpc_server *server)
{
    const size_t strangers = server->connections.count - server->admitted_count;
    if (server->connections.count < server->capacity && strangers < server->limits.strangers)
        return true;
    struct rpc_connection *dropped = list_first(&server->silent);
    if (dropped == NULL)
        dropped = list_first(&server->handshakes_awaiting_caller);
    log_refusal(server->options.log,
                "dropped a connection: %zu have not shown who they are and %zu have; the limits "
                "are %zu and %zu, within that on open files (ulimit -n)",
                strangers, server->admitted_count, server->limits.strangers,
                server->limits.connections);
    server->counts.refused_connections++;
    if (dropped != NULL)
        connection_free(dropped);
    return dropped != NULL;
}

void accept_queue_on_accepted(void *context, int fd)
{
    struct rpc_server *server = context;
    struct rpc_connection *connection = make_room(server) ? calloc(1, sizeof *connection) : NULL;
    if (connection == NULL) {
        descriptor_close(fd);
        return;
    }
    const struct address address = socket_peer_address(fd);
    connection->server = server;
    connection->address = address_format(&address);
    connection->identity.kind = IDENTITY_UNCHECKED;
    connection->handshake_left_ms = server->limits.handshake_ms;
    list_append(&server->connections, &connection->in_server, connection);
    socket_expect_answers(fd, SILENT_HOST_MS);
    if (http2_init(&connection->http2, server->loop, stream_new(fd, NULL, TLS_SERVER), on_ready,
                   connection))
        await_caller(connection, &server->silent);
    else
        connection_free(connection);
}
