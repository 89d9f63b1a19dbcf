/* A non-blocking byte stream over a socket, with or without TLS. It never raises SIGPIPE. One
 * thread uses it at a time.
 *
 * Sealed records gather in the stream and leave in one system call, so bytes that a write took may
 * still be here: call stream_flush until stream_is_flushed. */
#pragma once

#include <sys/types.h>

#include "common/base/buffer.h"
#include "common/net/tls.h"

struct stream {
    int fd;
    SSL *ssl; /* NULL in the clear. */
    BIO_METHOD *method;
    struct buffer sealed;
    struct buffer
        arrived; /* Records that OpenSSL has not seen. It has no memory until it is used. */
    bool has_read_failed;
    uint32_t records_since_rekey;
    int read_errno;
    bool is_at_end;
    muster_error error; /* Why a call returned -1. */
};

/* Takes the socket, even when it fails. `context` is NULL for no TLS. NULL if memory ran out. */
struct stream *stream_new(int fd, SSL_CTX *context, enum tls_side side);
void stream_free(struct stream *stream);

/* For one that was made without a context, and has not been used. False if memory ran out. */
bool stream_start_tls(struct stream *stream, SSL_CTX *context, enum tls_side side);

/* From now on, many records come in one system call. OpenSSL's own read-ahead would move all that
 * is left of its buffer after each record. False if memory ran out. */
bool stream_read_in_batches(struct stream *stream);

/* 1 when the handshake is done, 0 to wait, -1 on failure. It flushes what it can. */
int stream_handshake(struct stream *stream);

/* The number of bytes moved, 0 to wait, or -1. The end of the stream is a failure: every protocol
 * above says in its own words when it is done. A read may leave bytes inside OpenSSL, where poll
 * does not see them, so wait only after one has returned 0. A write sends `head`, then `data`. */
ssize_t stream_read(struct stream *stream, void *data, size_t size);
ssize_t stream_write(struct stream *stream, const void *head, size_t head_size, const void *data,
                     size_t size);

/* The number of gathered bytes that went out, or -1. */
ssize_t stream_flush(struct stream *stream);

static inline bool stream_is_flushed(const struct stream *stream)
{
    return buffer_size(&stream->sealed) == 0;
}

/* Goes on in the clear. The stream must be flushed, and must never have read ahead. */
void stream_drop_tls(struct stream *stream);
