#include "common/rpc/connection.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/rpc/call_response.h"
#include "common/rpc/flush.h"
#include "common/rpc/server_data.h"

enum {
    /* How long a rejected caller has to make a call and read the reason. */
    REJECTED_GRACE_MS = 5000,
};

void connection_set_timer(struct rpc_connection *connection, int64_t delay_ms,
                          void (*fire)(struct timer *))
{
    timer_heap_set(&connection->server->timers, &connection->timer, clock_now_ms() + delay_ms,
                   fire);
    rpc_server_flush_soon(connection->server);
}

void connection_leave_accept_queue(struct rpc_connection *connection)
{
    struct rpc_server *server = connection->server;
    list_remove(&connection->in_accept_queue);
    if (connection->handshake_credentials == NULL)
        return;
    credentials_release(connection->handshake_credentials);
    connection->handshake_credentials = NULL;
    server->handshake_count--;
    if (server->handshakes_to_begin.count > 0)
        loop_after(server->turn, 0);
}

static void detach_from_server(struct rpc_connection *connection)
{
    LIST_EACH (struct rpc_call, call, &connection->calls, in_connection)
        call_detach(call);
    connection_leave_accept_queue(connection);
    list_remove(&connection->in_unflushed);
    connection->server->admitted_count -= connection->is_admitted;
    connection->is_admitted = false;
}

void connection_free(struct rpc_connection *connection)
{
    detach_from_server(connection);
    timer_heap_cancel(&connection->server->timers, &connection->timer);
    list_remove(&connection->in_server);
    list_remove(&connection->in_unsafe);
    http2_fini(&connection->http2);
    free(connection);
}

static void on_time_up(struct timer *timer)
{
    connection_free(CONTAINER_OF(timer, struct rpc_connection, timer));
}

void connection_linger(struct rpc_connection *connection)
{
    detach_from_server(connection);
    connection->state = CONNECTION_LINGERING;
    list_append(&connection->server->silent, &connection->in_accept_queue, connection);
    event_del(connection->http2.writable);
    /* Without this, curl 7.81 reports an error after an answer that it has read whole. */
    stream_send_close_notify(connection->http2.stream);
    stream_drop_tls(connection->http2.stream);
    shutdown(connection->http2.stream->fd, SHUT_WR);
    connection_set_timer(connection, LIMIT_LINGER_MS, on_time_up);
}

static void drain(struct rpc_connection *connection)
{
    char discarded[16 * KIB];
    const ssize_t got = recv(connection->http2.stream->fd, discarded, sizeof discarded, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        connection_free(connection);
}

void connection_send_goaway(struct rpc_connection *connection)
{
    nghttp2_session *session = connection->http2.session;
    if (!connection->has_sent_goaway)
        nghttp2_submit_goaway(session, 0, nghttp2_session_get_last_proc_stream_id(session),
                              NGHTTP2_NO_ERROR, NULL, 0);
    connection->has_sent_goaway = true;
    connection_flush_soon(connection);
}

/* From now on the connection counts as a stranger's, and every call fails with `rejection`. */
static void withdraw_admission(struct rpc_connection *connection)
{
    connection->server->admitted_count -= connection->is_admitted;
    connection->is_admitted = false;
    list_append(&connection->server->silent, &connection->in_accept_queue, connection);
    connection_set_timer(connection, REJECTED_GRACE_MS, on_time_up);
}

/* Ends the connection's calls with UNAVAILABLE. They are worth retrying, since the caller may have
 * a better certificate by now. */
static void close_gracefully(struct rpc_connection *connection, const muster_error *why)
{
    error_set(&connection->rejection, MUSTER_UNAVAILABLE, "the connection was closed: %s",
              why->message);
    LIST_EACH (struct rpc_call, call, &connection->calls, in_connection) {
        call->has_all_requests = true;
        call_end(call, &connection->rejection);
    }
    if (connection->calls.count == 0)
        connection_send_goaway(connection);
    withdraw_admission(connection);
}

static void deny(struct rpc_connection *connection, const muster_error *why)
{
    log_denial(connection->server->options.log, "disconnected %s: %s", connection->address.text,
               why->message);
    close_gracefully(connection, why);
}

void connection_recheck_identity(struct rpc_connection *connection)
{
    struct identity identity;
    muster_error why;
    if (credentials_identify_peer(connection->server->credentials, connection->http2.stream->ssl,
                                  &identity, &why) != MUSTER_OK) {
        deny(connection, &why);
    } else if (!identity_equals(&identity, &connection->identity)) {
        error_set(&why, MUSTER_PERMISSION_DENIED, "under the new policy, %s is %s",
                  identity_format(&connection->identity).text, identity_format(&identity).text);
        deny(connection, &why);
    }
}

static bool has_backlog(const struct rpc_connection *connection)
{
    return connection->unsent_bytes > 0 || buffer_size(&connection->http2.gathered) > 0 ||
           !stream_is_flushed(connection->http2.stream);
}

static void on_check(struct timer *timer);

static void check_later(struct rpc_connection *connection)
{
    const struct rpc_limits *limits = &connection->server->limits;
    const int64_t life_s = MIN(connection->validity.end_s - time(NULL), INT32_MAX);
    connection->had_backlog = has_backlog(connection);
    connection_set_timer(
        connection, MIN(MIN(limits->stall_ms, limits->idle_ms), MAX(life_s, 1) * 1000), on_check);
}

static void warn_of_expiry(struct rpc_connection *connection)
{
    if (connection->was_warned_of || !validity_is_ending(&connection->validity))
        return;
    connection->was_warned_of = true;
    log_reminder(connection->server->options.log, "the certificate of %s, at %s, %s; renew it",
                 identity_format(&connection->identity).text, connection->address.text,
                 validity_describe(&connection->validity).text);
}

static void on_check(struct timer *timer)
{
    struct rpc_connection *connection = CONTAINER_OF(timer, struct rpc_connection, timer);
    const struct rpc_server *server = connection->server;
    muster_error why;
    if (time(NULL) >= connection->validity.end_s) {
        error_set(&why, MUSTER_UNAUTHENTICATED, "the certificate of %s %s",
                  identity_format(&connection->identity).text,
                  validity_describe(&connection->validity).text);
        deny(connection, &why);
    } else if (connection->had_backlog && has_backlog(connection) && !connection->has_read) {
        log_denial(server->options.log, "dropped %s, at %s: it read nothing within the limit of %s",
                   identity_format(&connection->identity).text, connection->address.text,
                   text_duration(server->limits.stall_ms).text);
        connection_free(connection);
    } else if (connection->calls.count == 0 &&
               clock_now_ms() - connection->last_activity_ms >= server->limits.idle_ms) {
        error_set(&why, MUSTER_UNAVAILABLE, "it was idle for the limit of %s",
                  text_duration(server->limits.idle_ms).text);
        close_gracefully(connection, &why);
    } else {
        warn_of_expiry(connection);
        connection->has_read = false;
        check_later(connection);
    }
}

void connection_on_settings(struct rpc_connection *connection)
{
    if (connection->is_admitted && connection->timer.fire != on_check)
        check_later(connection);
}

static muster_status admit(struct rpc_connection *connection, muster_error *error)
{
    const struct rpc_server *server = connection->server;
    const SSL *ssl = connection->http2.stream->ssl;
    connection->validity = validity_of_chain(ssl != NULL ? SSL_get0_verified_chain(ssl) : NULL);
    if (ssl != NULL && credentials_identify_peer(server->credentials, ssl, &connection->identity,
                                                 error) != MUSTER_OK)
        return error->status;
    if (connection->identity.kind == IDENTITY_STRANGER)
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "no rights come with the certificate of %s", connection->identity.name);
    if (server->admitted_count >= server->limits.connections)
        return error_set(error, MUSTER_UNAVAILABLE, "the daemon has its limit of %zu connections%s",
                         server->limits.connections,
                         server->is_short_of_files ? "; raise its limit on open files (ulimit -n)"
                                                   : "");
    return MUSTER_OK;
}

static void receive(struct rpc_connection *connection)
{
    connection->last_activity_ms = clock_now_ms();
    if (http2_receive(&connection->http2, NULL) != MUSTER_OK) {
        connection_free(connection);
    } else if (nghttp2_session_get_outbound_queue_size(connection->http2.session) >
               LIMIT_UNSENT_FRAMES) {
        log_denial(connection->server->options.log,
                   "dropped %s, at %s: it has left the limit of %d frames unread",
                   identity_format(&connection->identity).text, connection->address.text,
                   LIMIT_UNSENT_FRAMES);
        connection_free(connection);
    } else {
        connection_flush_soon(connection);
    }
}

void connection_open(struct rpc_connection *connection, const struct http2_callbacks *callbacks)
{
    connection_leave_accept_queue(connection);
    if (!http2_start(&connection->http2, TLS_SERVER, callbacks, connection)) {
        connection_linger(connection);
        return;
    }
    connection->state = CONNECTION_OPEN;
    /* A refused connection stays open long enough to be told why, which TLS itself could not do. */
    if (connection->rejection.status == MUSTER_OK &&
        admit(connection, &connection->rejection) == MUSTER_OK) {
        connection->is_admitted = true;
        connection->server->admitted_count++;
        connection_set_timer(connection, connection->handshake_left_ms,
                             /* The caller must send its SETTINGS within what is left of the
                              * handshake's time. */
                             on_time_up);
        warn_of_expiry(connection);
    } else {
        connection->server->counts.refused_connections++;
        withdraw_admission(connection);
    }
    receive(connection);
}

void connection_on_ready(struct rpc_connection *connection, short events)
{
    if (connection->state == CONNECTION_LINGERING)
        drain(connection);
    else if (events & EV_READ)
        receive(connection);
    else
        connection_flush_soon(connection);
}
