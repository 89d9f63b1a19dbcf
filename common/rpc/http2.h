/* Carries one nghttp2 session over a stream, for clients and servers alike. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "common/net/loop.h"
#include "common/net/stream.h"

struct http2 {
    struct stream *stream;
    nghttp2_session *session; /* NULL until started. */
    struct event *readable;
    struct event *writable;
    struct buffer gathered; /* nghttp2's small pieces, for one write. */
    bool has_received;
};

/* Those that are not needed may be NULL. */
struct http2_callbacks {
    nghttp2_on_begin_headers_callback begin_headers;
    nghttp2_on_header_callback header;
    nghttp2_on_data_chunk_recv_callback data;
    nghttp2_on_frame_recv_callback frame_received;
    nghttp2_on_frame_send_callback frame_sent;
    nghttp2_on_stream_close_callback stream_closed;
};

/* Takes the stream, even when it fails. `ready` runs whenever the socket has input, and when it
 * has room again for output that was held back. */
bool http2_init(struct http2 *http2, struct event_base *loop, struct stream *stream,
                event_callback_fn ready, void *context);

/* Runs no callbacks, not even for open streams. */
void http2_fini(struct http2 *http2);

/* As stream_handshake. */
int http2_handshake(struct http2 *http2);

/* Makes the session and queues its SETTINGS. The owner must return all flow-control credit. */
bool http2_start(struct http2 *http2, enum tls_side side, const struct http2_callbacks *callbacks,
                 void *context);

/* Neither may be called from within a callback. After a failure the connection is over;
 * http2_send also fails once both sides have nothing more to say. */
muster_status http2_receive(struct http2 *http2, muster_error *error);
muster_status http2_send(struct http2 *http2, muster_error *error);

/* Moves queued bytes into a DATA frame, for a data provider. */
size_t http2_fill(struct buffer *from, uint8_t *frame, size_t capacity);
