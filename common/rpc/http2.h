/* Carries one nghttp2 session over a stream, for clients and servers alike. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "common/net/loop.h"
#include "common/net/stream.h"

struct http2 {
    struct stream *stream;
    nghttp2_session *session; /* NULL until http2_start. */
    struct event *readable;
    struct event *writable;
    struct buffer gathered; /* nghttp2's small pieces of output, joined for one write. */
    bool has_received;
};

/* Callbacks that are not needed may be NULL. */
struct http2_callbacks {
    nghttp2_on_begin_headers_callback begin_headers;
    nghttp2_on_header_callback header;
    nghttp2_on_data_chunk_recv_callback data;
    nghttp2_on_frame_recv_callback frame_received;
    nghttp2_on_frame_send_callback frame_sent;
    nghttp2_on_stream_close_callback stream_closed;
};

/* Takes ownership of the stream, even on failure. `ready` runs whenever the socket has input, and
 * when it has room again for output that was held back. */
bool http2_init(struct http2 *http2, struct event_base *loop, struct stream *stream,
                event_callback_fn ready, void *context);

/* Frees the session and the stream. No callbacks run, not even for open streams. */
void http2_fini(struct http2 *http2);

/* Advances the TLS handshake, with the same results as stream_handshake. */
int http2_handshake(struct http2 *http2);

/* Makes the session and queues its SETTINGS. The owner must return all flow-control credit. */
bool http2_start(struct http2 *http2, enum tls_side side, const struct http2_callbacks *callbacks,
                 void *context);

/* Reads from the socket and runs the session's callbacks. Do not call it from one of them. After a
 * failure the connection is over. */
muster_status http2_receive(struct http2 *http2, muster_error *error);

/* Writes what the session has queued. Do not call it from a callback. After a failure the
 * connection is over; it also fails once both sides have nothing more to send. */
muster_status http2_send(struct http2 *http2, muster_error *error);

/* Moves queued bytes into a DATA frame, for a data provider. */
size_t http2_fill(struct buffer *from, uint8_t *frame, size_t capacity);
