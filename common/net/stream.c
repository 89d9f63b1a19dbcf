#include "common/net/stream.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/base/descriptor.h"

enum {
    RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
    BATCH_BYTES =
        256 * KIB, /* Smaller batches take more system calls, and larger ones miss the cache. */
    SEALED_LIMIT_BYTES = 1 * MIB, /* Only a peer that provokes replies and never reads gets here. */
    REKEY_RECORDS = 1 << 23,      /* AES-GCM is good for about 2^24.5 records a key. */
    JOINED_BYTES = 2 * KIB,       /* Up to here, a copy and send() beat sendmsg(). */
};

static bool must_wait(int failure)
{
    return failure == EAGAIN || failure == EINTR;
}

/* OpenSSL never sees a full socket, which spares us its rules for retrying a write. */
static int bio_write(BIO *bio, const char *data, int size)
{
    struct stream *stream = BIO_get_data(bio);
    const bool has_room = buffer_size(&stream->sealed) < SEALED_LIMIT_BYTES;
    return has_room && buffer_append(&stream->sealed, data, (size_t)size) ? size : -1;
}

/* Returns the number of bytes read, 0 to wait, or -1 at the end of the stream or on failure. */
static ssize_t receive(struct stream *stream, void *data, size_t size)
{
    const ssize_t got = recv(stream->fd, data, size, 0);
    if (got > 0 || (got < 0 && must_wait(errno)))
        return MAX(got, 0);
    if (got == 0)
        stream->is_at_end = true;
    else
        stream->read_errno = errno;
    return -1;
}

static bool reads_in_batches(const struct stream *stream)
{
    return stream->arrived.memory != NULL;
}

static ssize_t receive_batch(struct stream *stream)
{
    const ssize_t got = receive(stream, stream->arrived.memory, BATCH_BYTES);
    buffer_commit(&stream->arrived, (size_t)MAX(got, 0));
    return got;
}

static int bio_read(BIO *bio, char *data, int size)
{
    struct stream *stream = BIO_get_data(bio);
    ssize_t got;
    if (reads_in_batches(stream)) {
        got = (ssize_t)MIN((size_t)size, buffer_size(&stream->arrived));
        memcpy(data, buffer_data(&stream->arrived), (size_t)got);
        buffer_consume(&stream->arrived, (size_t)got);
    } else {
        got = receive(stream, data, (size_t)size);
    }
    BIO_clear_retry_flags(bio);
    if (got == 0)
        BIO_set_retry_read(bio);
    return got > 0 ? (int)got : stream->is_at_end ? 0 : -1;
}

static long bio_control(BIO *bio, int command, long number UNUSED, void *pointer UNUSED)
{
    const struct stream *stream = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && stream->is_at_end);
}

bool stream_start_tls(struct stream *stream, SSL_CTX *context, enum tls_side side)
{
    stream->ssl = SSL_new(context);
    stream->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "muster");
    if (stream->ssl == NULL || stream->method == NULL)
        return false;
    BIO_meth_set_write(stream->method, bio_write);
    BIO_meth_set_read(stream->method, bio_read);
    BIO_meth_set_ctrl(stream->method, bio_control);
    BIO *bio = BIO_new(stream->method);
    if (bio == NULL)
        return false;
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    SSL_set_bio(stream->ssl, bio, bio);
    if (side == TLS_CLIENT)
        SSL_set_connect_state(stream->ssl);
    else
        SSL_set_accept_state(stream->ssl);
    return true;
}

bool stream_read_in_batches(struct stream *stream)
{
    return stream->ssl == NULL || buffer_reserve(&stream->arrived, BATCH_BYTES) != NULL;
}

struct stream *stream_new(int fd, SSL_CTX *context, enum tls_side side)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (stream == NULL) {
        descriptor_close(fd);
        return NULL;
    }
    stream->fd = fd;
    if (context != NULL && !stream_start_tls(stream, context, side)) {
        stream_free(stream);
        return NULL;
    }
    return stream;
}

void stream_send_close_notify(struct stream *stream)
{
    if (stream->ssl == NULL || !SSL_is_init_finished(stream->ssl) || !stream_is_flushed(stream))
        return;
    SSL_shutdown(stream->ssl);
    ERR_clear_error();
    stream_flush(stream);
}

void stream_drop_tls(struct stream *stream)
{
    SSL_free(stream->ssl);
    BIO_meth_free(stream->method);
    buffer_fini(&stream->sealed);
    buffer_fini(&stream->arrived);
    stream->ssl = NULL;
    stream->method = NULL;
}

void stream_free(struct stream *stream)
{
    if (stream == NULL)
        return;
    stream_drop_tls(stream);
    descriptor_close(stream->fd);
    free(stream);
}

static int fail_socket(struct stream *stream, int failure)
{
    if (failure == 0)
        error_set(&stream->error, MUSTER_UNAVAILABLE, "the connection was closed");
    else
        error_system(&stream->error, MUSTER_UNAVAILABLE, failure, "the connection broke");
    return -1;
}

/* Interprets an OpenSSL result. Returns 0 if OpenSSL only wants more input. */
static int interpret_tls_result(struct stream *stream, int result)
{
    const int verdict = SSL_get_error(stream->ssl, result);
    if (verdict == SSL_ERROR_WANT_READ)
        return 0;
    if (verdict != SSL_ERROR_SSL)
        return fail_socket(stream, stream->read_errno);
    /* The alert tells the other end why. */
    stream_flush(stream);
    tls_explain(stream->ssl, &stream->error);
    return -1;
}

/* A stale entry in OpenSSL's error queue would turn a retry into a failure. Checking the queue is
 * cheaper than clearing it. */
static void clear_errors(void)
{
    if (ERR_peek_error() != 0)
        ERR_clear_error();
}

int stream_handshake(struct stream *stream)
{
    if (stream->ssl == NULL)
        return 1;
    clear_errors();
    const int result = SSL_do_handshake(stream->ssl);
    if (result != 1 && interpret_tls_result(stream, result) < 0)
        return -1;
    return stream_flush(stream) < 0 ? -1 : result == 1;
}

static ssize_t open_record(struct stream *stream, void *data, size_t size)
{
    size_t got;
    clear_errors();
    return SSL_read_ex(stream->ssl, data, size, &got) ? (ssize_t)got
                                                      : interpret_tls_result(stream, 0);
}

/* Decrypts a batch of records. Data that came before a failure is returned first. OpenSSL is not
 * called while nothing has arrived. */
static ssize_t open_batch(struct stream *stream, uint8_t *data, size_t size)
{
    size_t done = 0;
    for (bool may_receive = true; done < size && !stream->has_read_failed;) {
        if (buffer_size(&stream->arrived) == 0 && SSL_pending(stream->ssl) == 0) {
            const ssize_t came = may_receive && done == 0 ? receive_batch(stream) : 0;
            if (came <= 0)
                return came == 0 ? (ssize_t)done : fail_socket(stream, stream->read_errno);
            may_receive = false;
        }
        const ssize_t got = open_record(stream, data + done, size - done);
        stream->has_read_failed = got < 0;
        done += (size_t)MAX(got, 0);
    }
    return done > 0 ? (ssize_t)done : -1;
}

ssize_t stream_read(struct stream *stream, void *data, size_t size)
{
    if (stream->ssl != NULL)
        return reads_in_batches(stream) ? open_batch(stream, data, size)
                                        : open_record(stream, data, size);
    const ssize_t got = receive(stream, data, size);
    return got >= 0 ? got : fail_socket(stream, stream->read_errno);
}

bool stream_has_input(const struct stream *stream)
{
    return stream->ssl != NULL && (buffer_size(&stream->arrived) > 0 ||
                                   SSL_pending(stream->ssl) > 0 || stream->has_read_failed);
}

static ssize_t interpret_send_result(struct stream *stream, ssize_t sent)
{
    if (sent >= 0)
        return sent;
    return must_wait(errno) ? 0 : fail_socket(stream, errno);
}

ssize_t stream_flush(struct stream *stream)
{
    if (stream_is_flushed(stream))
        return 0;
    const ssize_t sent =
        interpret_send_result(stream, send(stream->fd, buffer_data(&stream->sealed),
                                           buffer_size(&stream->sealed), MSG_NOSIGNAL));
    if (sent > 0)
        buffer_consume(&stream->sealed, (size_t)sent);
    return sent;
}

static void join(uint8_t *to, const void *head, size_t head_size, const void *data, size_t size)
{
    memcpy(to, head, head_size);
    if (size > 0)
        memcpy(to + head_size, data, size);
}

static ssize_t write_clear(struct stream *stream, const void *head, size_t head_size,
                           const void *data, size_t size)
{
    if (head_size == 0)
        return interpret_send_result(stream, send(stream->fd, data, size, MSG_NOSIGNAL));
    if (head_size + size <= JOINED_BYTES) {
        uint8_t joined[JOINED_BYTES];
        join(joined, head, head_size, data, size);
        return interpret_send_result(stream,
                                     send(stream->fd, joined, head_size + size, MSG_NOSIGNAL));
    }
    struct iovec parts[] = {{(void *)head, head_size}, {(void *)data, size}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    return interpret_send_result(stream, sendmsg(stream->fd, &message, MSG_NOSIGNAL));
}

static bool seal(struct stream *stream, const void *data, size_t size)
{
    if (size == 0)
        return true;
    clear_errors();
    stream->records_since_rekey += (uint32_t)(size / RECORD_BYTES + 1);
    if (stream->records_since_rekey >= REKEY_RECORDS &&
        SSL_version(stream->ssl) == TLS1_3_VERSION) {
        SSL_key_update(stream->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
        stream->records_since_rekey = 0;
    }
    size_t sealed;
    if (SSL_write_ex(stream->ssl, data, size, &sealed))
        return true;
    tls_explain(stream->ssl, &stream->error);
    return false;
}

ssize_t stream_write(struct stream *stream, const void *head, size_t head_size, const void *data,
                     size_t size)
{
    if (stream->ssl == NULL)
        return write_clear(stream, head, head_size, data, size);
    if (stream->has_read_failed || stream_flush(stream) < 0)
        return -1;
    if (!stream_is_flushed(stream))
        return 0;

    size = MIN(size, BATCH_BYTES);
    size_t with_head = 0;
    if (head_size > 0) {
        /* Joining the head and the data sends a short message as one record instead of two. */
        uint8_t joined[RECORD_BYTES];
        with_head = head_size + size <= sizeof joined ? size : 0;
        join(joined, head, head_size, data, with_head);
        if (!seal(stream, joined, head_size + with_head))
            return -1;
    }
    if (with_head == 0 && !seal(stream, data, size))
        return -1;
    return stream_flush(stream) < 0 ? -1 : (ssize_t)(head_size + size);
}
