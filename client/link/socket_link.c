#include "client/link/socket_link.h"

#include <poll.h>
#include <stdalign.h>
#include <stdlib.h>

enum {
    /* This much can be reduced while it is still in the second-level cache. */
    INPUT_BYTES = 256 * KIB,
    /* A read asks for at least this, so that a short message takes only one. */
    SMALL_BYTES = 4 * KIB,
    SEND_BYTES = 512 * KIB, /* A send takes at most this, so that receiving gets its turn. */
};

struct socket_link {
    struct link link;
    struct stream *stream;
    size_t start;
    size_t end;
    bool has_peer_closed;
    alignas(64) uint8_t input[INPUT_BYTES];
};

static struct socket_link *socket_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct socket_link, link);
}

static ssize_t checked(struct socket_link *self, ssize_t result)
{
    if (result < 0)
        self->link.error = self->stream->error;
    return result;
}

/* A peer that has closed its side reads no more either, so room will never come. */
static ssize_t checked_write(struct socket_link *self, ssize_t result)
{
    if (result != 0 || !self->has_peer_closed)
        return checked(self, result);
    error_set(&self->link.error, MUSTER_UNAVAILABLE, "the connection was closed");
    return -1;
}

static ssize_t socket_send(struct link *link, const void *head, size_t head_size, const void *data,
                           size_t size)
{
    struct socket_link *self = socket_link_of(link);
    return checked_write(self,
                         stream_write(self->stream, head, head_size, data, MIN(size, SEND_BYTES)));
}

static int socket_flush(struct link *link)
{
    struct socket_link *self = socket_link_of(link);
    return (int)checked_write(
        self, stream_flush(self->stream) < 0 ? -1 : stream_is_flushed(self->stream));
}

static ssize_t socket_peek(struct link *link, size_t wanted, const uint8_t **data)
{
    struct socket_link *self = socket_link_of(link);
    if (self->start == self->end) {
        const ssize_t got =
            stream_read(self->stream, self->input, MIN(MAX(wanted, SMALL_BYTES), INPUT_BYTES));
        if (got <= 0)
            return checked(self, got);
        self->start = 0;
        self->end = (size_t)got;
    }
    *data = self->input + self->start;
    return (ssize_t)(self->end - self->start);
}

static void socket_release(struct link *link, size_t size)
{
    socket_link_of(link)->start += size;
}

ssize_t socket_link_read(struct link *link, void *data, size_t size)
{
    struct socket_link *self = socket_link_of(link);
    const size_t held =
        self->start < self->end ? (size_t)link_receive_by_peeking(link, data, size) : 0;
    const ssize_t got =
        held < size ? stream_read(self->stream, (uint8_t *)data + held, size - held) : 0;
    /* A failure shows again at the next read. */
    return held > 0 ? (ssize_t)held + MAX(got, 0) : checked(self, got);
}

/* On AMD's processors, the kernel fills the aligned and cached input buffer so much faster than the
 * caller's memory that a second copy pays. */
static bool is_second_copy_faster(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/* OpenSSL copies anyway, so long TLS reads always go straight to the caller. */
static ssize_t socket_receive(struct link *link, void *data, size_t size)
{
    const struct socket_link *self = socket_link_of(link);
    return size < SMALL_BYTES || (self->stream->ssl == NULL && is_second_copy_faster())
               ? link_receive_by_peeking(link, data, size)
               : socket_link_read(link, data, size);
}

bool socket_link_has_input(struct link *link)
{
    const struct socket_link *self = socket_link_of(link);
    return self->start < self->end || stream_has_input(self->stream);
}

bool socket_link_is_flushed(struct link *link)
{
    return stream_is_flushed(socket_link_of(link)->stream);
}

static size_t socket_arm(struct link *link, short events, struct pollfd *polled)
{
    *polled = (struct pollfd){link->fd, (short)(events & POLLOUT ? events | POLLRDHUP : events), 0};
    return 1;
}

static void socket_disarm(struct link *link, const struct pollfd *polled, size_t count UNUSED)
{
    if (polled->revents & POLLRDHUP)
        socket_link_of(link)->has_peer_closed = true;
}

static void socket_free(struct link *link)
{
    struct socket_link *self = socket_link_of(link);
    stream_free(self->stream);
    free(self);
}

struct link *socket_link_new(struct stream *stream)
{
    static const struct link_ops ops = {.send = socket_send,
                                        .flush = socket_flush,
                                        .peek = socket_peek,
                                        .release = socket_release,
                                        .receive = socket_receive,
                                        .arm = socket_arm,
                                        .disarm = socket_disarm,
                                        .free = socket_free};
    struct socket_link *self = aligned_alloc(alignof(struct socket_link), sizeof *self);
    if (self == NULL || !stream_read_in_batches(stream)) {
        free(self);
        stream_free(stream);
        return NULL;
    }
    /* The fields are set one by one, so that the input buffer's pages are not touched until they
     * are needed. */
    self->link = (struct link){.ops = &ops, .fd = stream->fd};
    self->stream = stream;
    self->start = self->end = 0;
    self->has_peer_closed = false;
    return &self->link;
}
