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
    struct list visits;            /* Oldest first. */
    const atomic_bool *has_joined; /* NULL for a daemon that joins nothing. */
};

struct visit {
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

static void visit_free(struct visit *visit)
{
    list_remove(&visit->entry);
    loop_event_free(visit->ready);
    descriptor_close(visit->fd);
    buffer_fini(&visit->unsent);
    free(visit);
}

static bool answer(struct visit *visit, const char *status, const void *body, size_t size)
{
    char head[256] = "";
    text_append(head, sizeof head,
                "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
                status, size);
    visit->is_answered = true;
    return buffer_append(&visit->unsent, head, strlen(head)) &&
           buffer_append(&visit->unsent, body, strncmp(visit->request, "HEAD ", 5) == 0 ? 0 : size);
}

static bool say(struct visit *visit, const char *status, const char *words)
{
    return answer(visit, status, words, strlen(words));
}

static bool is_path(const char *target, const char *path)
{
    return strcspn(target, "? ") == strlen(path) && strncmp(target, path, strlen(path)) == 0;
}

/* The port opens once the daemon serves, and shares its loop. So an answer is proof of both. */
static bool serve(struct visit *visit)
{
    const char *request = visit->request;
    if (strncmp(request, "PRI ", 4) == 0)
        return say(visit, "505 HTTP Version Not Supported",
                   "this port speaks HTTP/1.1, not gRPC\n");
    if (strncmp(request, "GET ", 4) != 0 && strncmp(request, "HEAD ", 5) != 0)
        return say(visit, "405 Method Not Allowed",
                   "this port takes GET; calls go to the --listen port\n");
    const char *target = strchr(request, ' ') + 1;
    const atomic_bool *has_joined = visit->port->has_joined;
    if (is_path(target, "/joinedz") && has_joined != NULL && !*has_joined)
        return say(visit, "503 Service Unavailable", "the server has not joined its job yet\n");
    if (is_path(target, "/livez") || is_path(target, "/readyz") || is_path(target, "/joinedz"))
        return say(visit, "200 OK", "ok\n");
    if (!is_path(target, "/metrics"))
        return say(visit, "404 Not Found",
                   "this port has /livez, /readyz, /joinedz and /metrics\n");
    struct buffer metrics = {0};
    const bool is_whole = visit->port->write_metrics(visit->port->context, &metrics) &&
                          answer(visit, "200 OK", buffer_data(&metrics), buffer_size(&metrics));
    buffer_fini(&metrics);
    return is_whole;
}

/* These two are false once the visit is over. What comes after the request is read and dropped,
 * since closing with unread input would wipe out the answer. */
static bool receive(struct visit *visit)
{
    if (visit->is_answered)
        visit->size = 0;
    const ssize_t got =
        recv(visit->fd, visit->request + visit->size, LIMIT_OPS_REQUEST_BYTES - visit->size, 0);
    if (got <= 0 || visit->is_answered)
        return got > 0 || (got < 0 && errno == EAGAIN);
    visit->size += (size_t)got;
    visit->request[visit->size] = '\0';
    if (visit->request[0] < 'A' || visit->request[0] > 'Z')
        return say(visit, "400 Bad Request", "this port speaks HTTP without TLS: use http://\n");
    if (strstr(visit->request, "\n\r\n") != NULL || strstr(visit->request, "\n\n") != NULL)
        return serve(visit);
    return visit->size < LIMIT_OPS_REQUEST_BYTES ||
           say(visit, "431 Request Header Fields Too Large",
               "the request is longer than the limit of 8 KiB\n");
}

static bool transmit(struct visit *visit)
{
    const ssize_t sent =
        send(visit->fd, buffer_data(&visit->unsent), buffer_size(&visit->unsent), MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    buffer_consume(&visit->unsent, (size_t)sent);
    if (buffer_size(&visit->unsent) == 0)
        shutdown(visit->fd, SHUT_WR);
    return true;
}

static void on_ready(int fd UNUSED, short events UNUSED, void *context)
{
    struct visit *visit = context;
    const bool goes_on = clock_now_ms() < visit->deadline_ms &&
                         (buffer_size(&visit->unsent) > 0 ? transmit(visit) : receive(visit));
    if (!goes_on) {
        visit_free(visit);
        return;
    }
    event_assign(visit->ready, visit->port->loop, visit->fd,
                 buffer_size(&visit->unsent) > 0 ? EV_WRITE : EV_READ, on_ready, visit);
    loop_at(visit->ready, visit->deadline_ms);
}

static void on_accepted(void *context, int fd)
{
    struct ops_port *port = context;
    /* The oldest makes way, so that idle connections cannot lock a probe out. */
    if (port->visits.count == LIMIT_OPS_CONNECTIONS)
        visit_free(list_first(&port->visits));
    struct visit *visit = calloc(1, sizeof *visit);
    if (visit == NULL) {
        descriptor_close(fd);
        return;
    }
    visit->port = port;
    visit->fd = fd;
    visit->deadline_ms = clock_now_ms() + LIMIT_OPS_MS;
    visit->ready = event_new(port->loop, fd, EV_READ, on_ready, visit);
    list_append(&port->visits, &visit->entry, visit);
    if (visit->ready != NULL)
        loop_at(visit->ready, visit->deadline_ms);
    else
        visit_free(visit);
}

struct ops_port *ops_port_new(struct event_base *loop, int fd, struct log *log,
                              ops_port_metrics *write_metrics, void *context)
{
    struct ops_port *port = malloc(sizeof *port);
    if (port == NULL) {
        descriptor_close(fd);
        return NULL;
    }
    *port = (struct ops_port){loop, listener_new(loop, fd, LISTENER_FEW, log, on_accepted, port),
                              write_metrics, context};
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
    LIST_EACH (struct visit, visit, &port->visits, entry)
        visit_free(visit);
    free(port);
}
