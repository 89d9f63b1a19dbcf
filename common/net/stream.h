/* A non-blocking byte stream over a socket, with or without TLS. It never raises SIGPIPE. One
 * thread uses it at a time.
 *
 * Encrypted records collect in the stream and leave in one system call, so bytes that a write
 * accepted may still be buffered: call stream_flush until stream_is_flushed. */
#pragma once

#include <sys/types.h>

#include "common/base/buffer.h"
#include "common/net/tls.h"

struct stream {
    int fd;
    SSL *ssl; /* NULL without TLS. */
    BIO_METHOD *method;
    struct buffer sealed;
    struct buffer arrived; /* Records that OpenSSL has not seen yet. Allocated on first use. */
    bool has_read_failed;
    uint32_t records_since_rekey;
    int read_errno;
    bool is_at_end;
    muster_error error; /* Why a call returned -1. */
};

/* Takes ownership of the socket, even on failure. `context` is NULL for no TLS. Returns NULL if
 * memory ran out. */
struct stream *stream_new(int fd, SSL_CTX *context, enum tls_side side);
void stream_free(struct stream *stream);

/* Adds TLS to an unused stream that was made without a context. Returns false if memory ran out. */
bool stream_start_tls(struct stream *stream, SSL_CTX *context, enum tls_side side);

/* Makes the stream read many records in one system call. OpenSSL's own read-ahead would move the
 * rest of its buffer after each record. Returns false if memory ran out. */
bool stream_read_in_batches(struct stream *stream);

/* Advances the handshake, and flushes what it can. Returns 1 when done, 0 to wait, or -1 on
 * failure. */
int stream_handshake(struct stream *stream);

/* Returns the number of bytes read, 0 to wait, or -1. The end of the stream is a failure, since
 * every protocol above has its own way to say that it is done. A read may leave bytes inside
 * OpenSSL, where poll does not see them, so wait only after a read has returned 0. */
ssize_t stream_read(struct stream *stream, void *data, size_t size);

/* Whether the stream holds bytes that it has read from its socket, where poll does not see them. */
bool stream_has_input(const struct stream *stream);

/* Sends `head`, then `data`. Returns the number of bytes accepted, 0 to wait, or -1. */
ssize_t stream_write(struct stream *stream, const void *head, size_t head_size, const void *data,
                     size_t size);

/* Sends buffered records. Returns the number of bytes that went out, or -1. */
ssize_t stream_flush(struct stream *stream);

static inline bool stream_is_flushed(const struct stream *stream)
{
    return buffer_size(&stream->sealed) == 0;
}

/* Tells the other end that nothing more will come, if TLS is up and the socket has room. */
void stream_send_close_notify(struct stream *stream);

/* Continues without TLS. The stream must be flushed, and must never have read ahead. */
void stream_drop_tls(struct stream *stream);
