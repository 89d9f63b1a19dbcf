#include "server/ops/ops_port.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/net/listener.h"

struct ops_port {
    struct event_base *loop;
    struct listener *listener;
    ops_port_metrics *write_metrics;
    void *context;
    struct list connections;       /* Oldest first. */
    const atomic_bool *has_joined; /* NULL for a daemon that joins nothing. */
};

struct http_connection {
    struct ops_port *port;
    struct list_entry entry;
    int fd;
    struct event *ready;
    int64_t deadline_ms;
    bool is_answered;
    struct buffer unsent;
    size_t size;
    char request[LIMIT_OPS_REQUEST_BYTES + 1];
};

static void connection_free(struct http_connection *connection)
{
    list_remove(&connection->entry);
    loop_event_free(connection->ready);
    descriptor_close(connection->fd);
    buffer_fini(&connection->unsent);
    free(connection);
}

static bool answer(struct http_connection *connection, const char *status, const void *body,
                   size_t size)
{
    char head[256] = "";
    text_append(head, sizeof head,
                "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
                status, size);
    connection->is_answered = true;
    return buffer_append(&connection->unsent, head, strlen(head)) &&
           buffer_append(&connection->unsent, body,
                         strncmp(connection->request, "HEAD ", 5) == 0 ? 0 : size);
}

static bool answer_text(struct http_connection *connection, const char *status, const char *words)
{
    return answer(connection, status, words, strlen(words));
}

static bool is_path(const char *target, const char *path)
{
    return strcspn(target, "? ") == strlen(path) && strncmp(target, path, strlen(path)) == 0;
}

/* Answers a complete request. The port opens only once the daemon serves, and shares its loop, so
 * any answer proves that the daemon is both live and ready. */
static bool serve(struct http_connection *connection)
{
    const char *request = connection->request;
    if (strncmp(request, "PRI ", 4) == 0)
        return answer_text(connection, "505 HTTP Version Not Supported",
                           "this port speaks HTTP/1.1, not gRPC\n");
    if (strncmp(request, "GET ", 4) != 0 && strncmp(request, "HEAD ", 5) != 0)
        return answer_text(connection, "405 Method Not Allowed",
                           "this port takes GET; calls go to the --listen port\n");
    const char *target = strchr(request, ' ') + 1;
    const atomic_bool *has_joined = connection->port->has_joined;
    if (is_path(target, "/joinedz") && has_joined != NULL && !*has_joined)
        return answer_text(connection, "503 Service Unavailable",
                           "the server has not joined its job yet\n");
    if (is_path(target, "/livez") || is_path(target, "/readyz") || is_path(target, "/joinedz"))
        return answer_text(connection, "200 OK", "ok\n");
    if (!is_path(target, "/metrics"))
        return answer_text(connection, "404 Not Found",
                           "this port has /livez, /readyz, /joinedz and /metrics\n");
    struct buffer metrics = {0};
    const bool is_whole =
        connection->port->write_metrics(connection->port->context, &metrics) &&
        answer(connection, "200 OK", buffer_data(&metrics), buffer_size(&metrics));
    buffer_fini(&metrics);
    return is_whole;
}

/* Returns false once the connection should be closed. Input after the request is read and dropped,
 * because closing with unread input would reset the connection and lose the answer. */
static bool receive(struct http_connection *connection)
{
    if (connection->is_answered)
        connection->size = 0;
    const ssize_t got = recv(connection->fd, connection->request + connection->size,
                             LIMIT_OPS_REQUEST_BYTES - connection->size, 0);
    if (got <= 0 || connection->is_answered)
        return got > 0 || (got < 0 && errno == EAGAIN);
    connection->size += (size_t)got;
    connection->request[connection->size] = '\0';
    if (connection->request[0] < 'A' || connection->request[0] > 'Z')
        return answer_text(connection, "400 Bad Request",
                           "this port speaks HTTP without TLS: use http://\n");
    if (strstr(connection->request, "\n\r\n") != NULL ||
        strstr(connection->request, "\n\n") != NULL)
        return serve(connection);
    return connection->size < LIMIT_OPS_REQUEST_BYTES ||
           answer_text(connection, "431 Request Header Fields Too Large",
                       "the request is longer than the limit of 8 KiB\n");
}

static bool transmit(struct http_connection *connection)
{
    const ssize_t sent = send(connection->fd, buffer_data(&connection->unsent),
                              buffer_size(&connection->unsent), MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    buffer_consume(&connection->unsent, (size_t)sent);
    if (buffer_size(&connection->unsent) == 0)
        shutdown(connection->fd, SHUT_WR);
    return true;
}

static void on_ready(int fd UNUSED, short events UNUSED, void *context)
{
    struct http_connection *connection = context;
    const bool goes_on =
        clock_now_ms() < connection->deadline_ms &&
        (buffer_size(&connection->unsent) > 0 ? transmit(connection) : receive(connection));
    if (!goes_on) {
        connection_free(connection);
        return;
    }
    event_assign(connection->ready, connection->port->loop, connection->fd,
                 buffer_size(&connection->unsent) > 0 ? EV_WRITE : EV_READ, on_ready, connection);
    loop_at(connection->ready, connection->deadline_ms);
}

static void on_accepted(void *context, int fd)
{
    struct ops_port *port = context;
    /* The oldest connection is dropped, so that idle ones cannot lock a probe out. */
    if (port->connections.count == LIMIT_OPS_CONNECTIONS)
        connection_free(list_first(&port->connections));
    struct http_connection *connection = calloc(1, sizeof *connection);
    if (connection == NULL) {
        descriptor_close(fd);
        return;
    }
    connection->port = port;
    connection->fd = fd;
    connection->deadline_ms = clock_now_ms() + LIMIT_OPS_MS;
    connection->ready = event_new(port->loop, fd, EV_READ, on_ready, connection);
    list_append(&port->connections, &connection->entry, connection);
    if (connection->ready != NULL)
        loop_at(connection->ready, connection->deadline_ms);
    else
        connection_free(connection);
}

struct ops_port *ops_port_new(struct event_base *loop, int fd, struct log *log,
                              ops_port_metrics *write_metrics, void *context)
{
    struct ops_port *port = malloc(sizeof *port);
    if (port == NULL) {
        descriptor_close(fd);
        return NULL;
    }
    *port = (struct ops_port){
        .loop = loop,
        .listener = listener_new(loop, fd, LISTENER_FEW, log, on_accepted, port),
        .write_metrics = write_metrics,
        .context = context,
    };
    if (port->listener != NULL)
        return port;
    free(port);
    return NULL;
}

void ops_port_watch_joining(struct ops_port *port, const atomic_bool *has_joined)
{
    port->has_joined = has_joined;
}

void ops_port_free(struct ops_port *port)
{
    if (port == NULL)
        return;
    listener_free(port->listener);
    LIST_EACH (struct http_connection, connection, &port->connections, entry)
        connection_free(connection);
    free(port);
}
