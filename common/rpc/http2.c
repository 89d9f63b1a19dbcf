#include "common/rpc/http2.h"

#include <string.h>

enum {
    READ_BYTES = 16 * KIB,
    READS_PER_TURN = 16, /* After this many reads, other connections get their turn. */
    GATHER_BYTES = 64 * KIB,
    STREAM_WINDOW_BYTES = 1 * MIB,
    CONNECTION_WINDOW_BYTES = 4 * MIB,
    /* nghttp2's default of 33 would disconnect honest clients with deadlines. */
    RESETS_PER_SECOND = 10000,
};

bool http2_init(struct http2 *http2, struct event_base *loop, struct stream *stream,
                event_callback_fn ready, void *context)
{
    *http2 = (struct http2){.stream = stream};
    if (stream == NULL)
        return false;
    http2->readable = event_new(loop, stream->fd, EV_READ | EV_PERSIST, ready, context);
    http2->writable = event_new(loop, stream->fd, EV_WRITE, ready, context);
    return http2->readable != NULL && http2->writable != NULL &&
           event_add(http2->readable, NULL) == 0;
}

void http2_fini(struct http2 *http2)
{
    nghttp2_session_del(http2->session);
    loop_event_free(http2->readable);
    loop_event_free(http2->writable);
    stream_free(http2->stream);
    buffer_fini(&http2->gathered);
    *http2 = (struct http2){0};
}

int http2_handshake(struct http2 *http2)
{
    const int result = stream_handshake(http2->stream);
    if (result >= 0 && !stream_is_flushed(http2->stream))
        event_add(http2->writable, NULL);
    return result;
}

static bool make_session(struct http2 *http2, enum tls_side side,
                         const struct http2_callbacks *ours, void *context)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, ours->begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, ours->header);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, ours->data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, ours->frame_received);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, ours->frame_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, ours->stream_closed);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
#ifdef HAVE_NGHTTP2_RESET_RATE_LIMIT
        nghttp2_option_set_stream_reset_rate_limit(options, RESETS_PER_SECOND, RESETS_PER_SECOND);
#endif
        if (side == TLS_CLIENT)
            nghttp2_session_client_new2(&http2->session, callbacks, context, options);
        else
            nghttp2_session_server_new2(&http2->session, callbacks, context, options);
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return http2->session != NULL;
}

bool http2_start(struct http2 *http2, enum tls_side side, const struct http2_callbacks *callbacks,
                 void *context)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, LIMIT_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, LIMIT_HEADER_BYTES},
    };
    const size_t first = side == TLS_SERVER; /* Only a client sends the push setting. */
    return make_session(http2, side, callbacks, context) &&
           nghttp2_submit_settings(http2->session, 0, settings + first,
                                   COUNT_OF(settings) - first) == 0 &&
           nghttp2_session_set_local_window_size(http2->session, 0, 0, CONNECTION_WINDOW_BYTES) ==
               0;
}

static muster_status fail_session(ssize_t code, muster_error *error)
{
    return error_set(error, MUSTER_UNAVAILABLE, "HTTP/2 failed: %s", nghttp2_strerror((int)code));
}

muster_status http2_receive(struct http2 *http2, muster_error *error)
{
    for (int i = 0; i < READS_PER_TURN; i++) {
        uint8_t bytes[READ_BYTES];
        const ssize_t got = stream_read(http2->stream, bytes, sizeof bytes);
        if (got <= 0)
            return got == 0 ? MUSTER_OK : error_copy(error, &http2->stream->error);
        http2->has_received = true;
        const ssize_t parsed = nghttp2_session_mem_recv(http2->session, bytes, (size_t)got);
        if (parsed < 0)
            return fail_session(parsed, error);
        /* A short read means that the socket is empty. After a full read, more is likely. */
        if (got < READ_BYTES &&
            (http2->stream->ssl == NULL || !SSL_has_pending(http2->stream->ssl)))
            return MUSTER_OK;
    }
    /* The loop cannot see bytes that OpenSSL has buffered. */
    event_active(http2->readable, EV_READ, 0);
    return MUSTER_OK;
}

static muster_status gather(struct http2 *http2, muster_error *error)
{
    while (buffer_size(&http2->gathered) < GATHER_BYTES) {
        const uint8_t *piece;
        const ssize_t size = nghttp2_session_mem_send(http2->session, &piece);
        if (size <= 0)
            return size == 0 ? MUSTER_OK : fail_session(size, error);
        if (!buffer_append(&http2->gathered, piece, (size_t)size))
            return error_no_memory(error);
    }
    return MUSTER_OK;
}

/* In TLS 1.3 a refused certificate shows first as a failed write, and the reason is still there to
 * be read. */
static muster_status fail_write(struct http2 *http2, muster_error *error)
{
    uint8_t byte;
    if (!http2->has_received)
        stream_read(http2->stream, &byte, sizeof byte);
    return error_copy(error, &http2->stream->error);
}

muster_status http2_send(struct http2 *http2, muster_error *error)
{
    struct buffer *gathered = &http2->gathered;
    ssize_t sent;
    do {
        const muster_status status = gather(http2, error);
        if (status != MUSTER_OK)
            return status;
        if (buffer_size(gathered) == 0) {
            sent = stream_flush(http2->stream);
        } else {
            sent =
                stream_write(http2->stream, NULL, 0, buffer_data(gathered), buffer_size(gathered));
            buffer_consume(gathered, (size_t)MAX(sent, 0));
        }
    } while (sent > 0);
    if (sent < 0)
        return fail_write(http2, error);

    if (buffer_size(gathered) > 0 || !stream_is_flushed(http2->stream))
        return event_add(http2->writable, NULL) == 0 ? MUSTER_OK : error_no_memory(error);
    /* Thousands of idle connections must not each keep the room that their largest reply took. */
    buffer_fini(gathered);
    buffer_fini(&http2->stream->sealed);
    if (!nghttp2_session_want_read(http2->session) && !nghttp2_session_want_write(http2->session))
        return error_set(error, MUSTER_UNAVAILABLE, "the connection was closed");
    return MUSTER_OK;
}

size_t http2_fill(struct buffer *from, uint8_t *frame, size_t capacity)
{
    const size_t size = MIN(buffer_size(from), capacity);
    memcpy(frame, buffer_data(from), size);
    buffer_consume(from, size);
    return size;
}
