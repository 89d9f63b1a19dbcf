#include "common/rpc/channel.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/net/dialer.h"
#include "common/net/socket.h"
#include "common/rpc/channel_state.h"
#include "common/trust/reloader.h"

enum {
    RENEWAL_PAUSE_MS = 2000 /* The pause between attempts to connect with a new certificate, while
                               the old connection works. */
};

/* Abandons the requests that are in the list now. A callback may add a new request, which must get
 * a connection attempt of its own. */
static void abandon_all(struct list *requests, const muster_error *error)
{
    struct list abandoned = {0};
    while (requests->first != NULL)
        list_append(&abandoned, requests->first, requests->first->item);
    struct rpc_request *request;
    while ((request = list_pop(&abandoned)) != NULL)
        request_abandon(request, error);
}

static void connection_free(struct channel_connection *connection, const muster_error *error)
{
    if (connection->channel->current == connection)
        connection->channel->current = NULL;
    if (connection->channel->upcoming == connection)
        connection->channel->upcoming = NULL;
    list_remove(&connection->in_channel);
    loop_event_free(connection->overdue);
    http2_fini(&connection->http2);
    credentials_release(connection->credentials);
    abandon_all(&connection->requests, error);
    free(connection);
}

static void fail_attempt(struct rpc_channel *channel, const muster_error *error)
{
    if (channel->current != NULL) {
        channel->next_attempt_ms = clock_now_ms() + RENEWAL_PAUSE_MS;
        channel_work_soon(channel);
        return;
    }
    channel->last_failure = *error;
    if (error->status == MUSTER_UNAUTHENTICATED && channel->broken_files.status != MUSTER_OK)
        error_append(&channel->last_failure, "; our newer files are not in use: %s",
                     channel->broken_files.message);
    error_prepend(&channel->last_failure, "connect to %s",
                  address_format(&channel->options.target).text);
    channel->next_attempt_ms = clock_now_ms() + backoff_next_ms(&channel->backoff);
    abandon_all(&channel->waiting, &channel->last_failure);
}

static void fail_connection(struct channel_connection *connection, muster_error *error)
{
    struct rpc_channel *channel = connection->channel;
    const char *kind = identity_kind_names[channel->options.kind];
    if (connection->is_up) {
        error->status = MUSTER_UNAVAILABLE;
        error_prepend(error, "lost the %s at %s", kind,
                      address_format(&channel->options.target).text);
        connection_free(connection, error);
        channel_work_soon(channel);
        return;
    }
    if (connection->http2.has_received && error->status == MUSTER_UNAVAILABLE)
        error_set(error, MUSTER_FAILED_PRECONDITION, "it does not speak HTTP/2%s",
                  channel->options.credentials == NULL ? " in the clear" : "");
    if (error->status == MUSTER_FAILED_PRECONDITION)
        error_append(error, "; it is not a Muster %s, or one that %s", kind,
                     channel->options.credentials != NULL ? "runs with --insecure" : "needs TLS");
    connection_free(connection, NULL);
    fail_attempt(channel, error);
}

static muster_status check_daemon(const struct channel_connection *connection, muster_error *error)
{
    const SSL *ssl = connection->http2.stream->ssl;
    if (ssl == NULL)
        return MUSTER_OK;

    const enum identity_kind expected = connection->channel->options.kind;
    struct identity identity;
    if (credentials_identify_peer(connection->channel->options.credentials, ssl, &identity,
                                  error) != MUSTER_OK)
        return MUSTER_UNAUTHENTICATED;
    if (identity.kind != expected && identity_is_stated(SSL_get0_peer_certificate(ssl)))
        return error_set(error, MUSTER_UNAUTHENTICATED,
                         "its certificate is that of %s, not of a %s",
                         identity_format(&identity).text, identity_kind_names[expected]);
    const uint8_t *protocol;
    unsigned size;
    SSL_get0_alpn_selected(ssl, &protocol, &size);
    return size > 0 ? MUSTER_OK
                    : error_set(error, MUSTER_FAILED_PRECONDITION, "it does not speak HTTP/2");
}

static muster_status advance(struct channel_connection *connection, muster_error *error)
{
    if (connection->http2.session == NULL) {
        const int result = http2_handshake(&connection->http2);
        if (result <= 0)
            return result == 0 ? MUSTER_OK : error_copy(error, &connection->http2.stream->error);
        const muster_status status = check_daemon(connection, error);
        if (status != MUSTER_OK)
            return status;
        if (!http2_start(&connection->http2, TLS_CLIENT, &request_callbacks, connection))
            return error_no_memory(error);
    }
    channel_work_soon(connection->channel);
    return http2_receive(&connection->http2, error);
}

static void on_ready(int fd UNUSED, short events UNUSED, void *context)
{
    muster_error error;
    if (advance(context, &error) != MUSTER_OK)
        fail_connection(context, &error);
}

static void on_overdue(int fd UNUSED, short events UNUSED, void *context)
{
    struct channel_connection *connection = context;
    muster_error error;
    error_set(&error, MUSTER_UNAVAILABLE, "it accepted the connection but did not answer");
    fail_connection(connection, &error);
}

static bool open_connection(struct rpc_channel *channel, int fd)
{
    const struct rpc_channel_options *options = &channel->options;
    struct stream *stream = stream_new(
        fd, options->credentials != NULL ? options->credentials->context : NULL, TLS_CLIENT);
    struct channel_connection *connection = calloc(1, sizeof *connection);
    if (connection == NULL) {
        stream_free(stream);
        return false;
    }
    connection->channel = channel;
    connection->credentials = credentials_hold(options->credentials);
    connection->overdue = evtimer_new(channel->loop, on_overdue, connection);
    if (!http2_init(&connection->http2, channel->loop, stream, on_ready, connection) ||
        connection->overdue == NULL ||
        (stream->ssl != NULL &&
         !tls_expect_name(stream->ssl, options->server_name[0] != '\0' ? options->server_name
                                                                       : options->target.host))) {
        connection_free(connection, NULL);
        return false;
    }
    list_append(&channel->connections, &connection->in_channel, connection);
    channel->upcoming = connection;
    loop_after(connection->overdue, LIMIT_CLIENT_HANDSHAKE_MS);
    event_active(connection->http2.readable, EV_READ, 0);
    return true;
}

static void fail_for_memory(struct rpc_channel *channel)
{
    muster_error error;
    error_no_memory(&error);
    fail_attempt(channel, &error);
}

static void on_dialled(void *context, int fd, const muster_error *error)
{
    struct rpc_channel *channel = context;
    dialer_free(channel->dialer);
    channel->dialer = NULL;
    if (fd < 0) {
        fail_attempt(channel, error);
        return;
    }
    socket_expect_answers(fd, channel->options.silent_host_ms);
    if (!open_connection(channel, fd))
        fail_for_memory(channel);
}

static void dial_when_due(struct rpc_channel *channel)
{
    if (clock_now_ms() < channel->next_attempt_ms) {
        loop_at(channel->work, channel->next_attempt_ms);
        return;
    }
    channel->dialer = dialer_new(channel->loop, &channel->options.target, on_dialled, channel);
    if (channel->dialer == NULL)
        fail_for_memory(channel);
}

static void on_work(int fd UNUSED, short events UNUSED, void *context)
{
    struct rpc_channel *channel = context;
    if (channel->current != NULL &&
        !nghttp2_session_check_request_allowed(channel->current->http2.session))
        channel->current = NULL;

    while (channel->current != NULL && channel->waiting.count > 0)
        request_submit(list_pop(&channel->waiting), channel->current);
    if (channel->upcoming == NULL && channel->dialer == NULL &&
        (channel->current != NULL ? channel->current->is_outdated : channel->waiting.count > 0))
        dial_when_due(channel);

    LIST_EACH (struct channel_connection, connection, &channel->connections, in_channel) {
        muster_error error;
        if (connection->http2.session != NULL &&
            http2_send(&connection->http2, &error) != MUSTER_OK)
            fail_connection(connection, &error);
        else if (connection != channel->current && connection != channel->upcoming &&
                 connection->requests.count == 0)
            connection_free(connection, NULL);
    }
}

static void on_reloaded(void *context, struct credentials *fresh, const muster_error *error)
{
    struct rpc_channel *channel = context;
    channel->broken_files = error != NULL ? *error : (muster_error){MUSTER_OK};
    if (fresh == NULL)
        return;
    credentials_release(channel->options.credentials);
    channel->options.credentials = credentials_hold(fresh);
    LIST_EACH (struct channel_connection, connection, &channel->connections, in_channel) {
        muster_error refusal;
        connection->is_outdated = X509_cmp(connection->credentials->leaf, fresh->leaf) != 0;
        if (connection->http2.session != NULL && check_daemon(connection, &refusal) != MUSTER_OK)
            fail_connection(connection, &refusal);
    }
    channel_work_soon(channel);
}

struct rpc_channel *rpc_channel_new(struct event_base *loop,
                                    const struct rpc_channel_options *options)
{
    struct rpc_channel *channel = calloc(1, sizeof *channel);
    if (channel == NULL)
        return NULL;
    channel->options = *options;
    credentials_hold(options->credentials);
    channel->loop = loop;
    channel->work = evtimer_new(loop, on_work, channel);
    if (channel->work == NULL || (options->follows_files && options->credentials != NULL &&
                                  reloader_new(loop, options->credentials, on_reloaded, channel,
                                               &channel->reloader, NULL) != MUSTER_OK)) {
        rpc_channel_free(channel);
        return NULL;
    }
    return channel;
}

void rpc_channel_free(struct rpc_channel *channel)
{
    if (channel == NULL)
        return;
    LIST_EACH (struct channel_connection, connection, &channel->connections, in_channel)
        connection_free(connection, NULL);
    abandon_all(&channel->waiting, NULL);
    dialer_free(channel->dialer);
    reloader_free(channel->reloader);
    loop_event_free(channel->work);
    credentials_release(channel->options.credentials);
    free(channel);
}

const struct address *rpc_channel_local_address(const struct rpc_channel *channel)
{
    return &channel->local_address;
}
