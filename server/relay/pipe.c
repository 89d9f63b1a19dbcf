#include "server/relay/pipe.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/base/descriptor.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/net/backoff.h"
#include "common/net/loop.h"
#include "common/net/socket.h"

enum {
    CHECK_MS = 5000
};

/* One direction of a pipe. Each direction ends separately, so that what a member sent before it
 * closed is still delivered. */
struct flow {
    struct pipe *pipe;
    int from;
    int to;
    struct event *readable;
    struct event *writable;
    struct event *awaited; /* `readable` or `writable`; NULL once the flow has ended. */
};

struct pipe {
    struct relay *relay;
    struct list_entry entry;
    struct flow flows[2];
    struct event *timer;
    struct backoff backoff;
};

static void pipe_free(struct pipe *pipe)
{
    for (size_t i = 0; i < COUNT_OF(pipe->flows); i++) {
        loop_event_free(pipe->flows[i].readable);
        loop_event_free(pipe->flows[i].writable);
    }
    for (size_t i = 0; i < COUNT_OF(pipe->flows); i++)
        descriptor_close(pipe->flows[i].from);
    loop_event_free(pipe->timer);
    list_remove(&pipe->entry);
    pipe->relay->open_links = pipe->relay->pipes.count;
    free(pipe);
}

static void await(struct flow *flow, struct event *event)
{
    if (event == flow->awaited)
        return;
    if (flow->awaited != NULL)
        event_del(flow->awaited);
    flow->awaited = event != NULL && event_add(event, NULL) == 0 ? event : NULL;
    if (flow->awaited != NULL)
        return;
    shutdown(flow->to, SHUT_WR);
    loop_soon(flow->pipe->timer);
}

static void on_ready(int fd UNUSED, short events UNUSED, void *context)
{
    struct flow *flow = context;
    struct relay *relay = flow->pipe->relay;
    const ssize_t got = recv(flow->from, relay->scratch, sizeof relay->scratch, MSG_PEEK);
    if (got <= 0) {
        await(flow, got < 0 && errno == EAGAIN ? flow->readable : NULL);
        return;
    }
    const ssize_t sent = send(flow->to, relay->scratch, (size_t)got, MSG_NOSIGNAL);
    if (sent < 0) {
        await(flow, errno == EAGAIN ? flow->writable : NULL);
        return;
    }
    relay->copied_bytes += (uint64_t)sent;
    /* On TCP, MSG_TRUNC discards without copying. */
    if (recv(flow->from, relay->scratch, (size_t)sent, MSG_TRUNC) != sent)
        await(flow, NULL);
    else
        await(flow, sent == got ? flow->readable : flow->writable);
}

/* Frees the pipe once both flows have ended and been delivered, or a peer has vanished. Waiting for
 * delivery matters because closing a socket that has unread bytes resets it, and loses what it has
 * not delivered yet. */
static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct pipe *pipe = context;
    bool has_ended = true;
    bool is_delivered = true;
    bool has_vanished = false;
    for (size_t i = 0; i < COUNT_OF(pipe->flows); i++) {
        const struct flow *flow = &pipe->flows[i];
        has_ended &= flow->awaited == NULL;
        is_delivered &= !socket_is_delivering(flow->to);
        has_vanished |= socket_unanswered_ms(flow->to) >= LIMIT_RELAY_SILENCE_MS;
    }
    if (has_vanished || (has_ended && is_delivered))
        pipe_free(pipe);
    else
        loop_after(pipe->timer, has_ended ? backoff_next_ms(&pipe->backoff) : CHECK_MS);
}

void pipe_open(struct relay *relay, const int fds[2])
{
    struct pipe *pipe = calloc(1, sizeof *pipe);
    if (pipe == NULL) {
        descriptor_close(fds[0]);
        descriptor_close(fds[1]);
        return;
    }
    pipe->relay = relay;
    pipe->timer = evtimer_new(relay->loop, on_timer, pipe);
    list_append(&relay->pipes, &pipe->entry, pipe);
    bool is_whole = pipe->timer != NULL;
    for (size_t i = 0; i < COUNT_OF(pipe->flows); i++) {
        struct flow *flow = &pipe->flows[i];
        *flow = (struct flow){
            .pipe = pipe,
            .from = fds[i],
            .to = fds[1 - i],
            .readable = event_new(relay->loop, fds[i], EV_READ | EV_PERSIST, on_ready, flow),
            .writable = event_new(relay->loop, fds[1 - i], EV_WRITE | EV_PERSIST, on_ready, flow),
        };
        is_whole &= flow->readable != NULL && flow->writable != NULL;
        socket_mark_as_bulk(flow->to);
        socket_keep_alive(flow->to);
    }
    if (!is_whole) {
        pipe_free(pipe);
        return;
    }
    relay->open_links = relay->pipes.count;
    relay->joined_links++;
    loop_after(pipe->timer, CHECK_MS);
    for (size_t i = 0; i < COUNT_OF(pipe->flows); i++)
        await(&pipe->flows[i], pipe->flows[i].readable);
}

void pipes_free(struct relay *relay)
{
    LIST_EACH (struct pipe, pipe, &relay->pipes, entry)
        pipe_free(pipe);
}
