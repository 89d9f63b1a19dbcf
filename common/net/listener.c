#include "common/net/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/base/descriptor.h"
#include "common/net/socket.h"

enum {
    REST_MS = 250
};

struct listener {
    int fd;
    int burst;
    struct event *readable;
    struct event *rested;
    bool is_short; /* Descriptors have run out. This is logged once for each shortage. */
    struct log *log;
    listener_accepted *accepted;
    void *context;
};

static void pause_accepting(struct listener *listener)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    if (!listener->is_short)
        log_refusal(listener->log,
                    "out of descriptors or memory, so new connections wait; the limit on open "
                    "files (ulimit -n) is %llu",
                    (unsigned long long)limit.rlim_cur);
    listener->is_short = true;
    event_del(listener->readable);
    loop_after(listener->rested, REST_MS);
}

static void on_readable(int fd, short events UNUSED, void *context)
{
    struct listener *listener = context;
    for (int i = 0; i < listener->burst; i++) {
        const int accepted = socket_accept(fd);
        if (accepted < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
                pause_accepting(listener);
            return;
        }
        listener->is_short = false;
        socket_send_at_once(accepted);
        listener->accepted(listener->context, accepted);
    }
}

static void on_pause_over(int fd UNUSED, short events UNUSED, void *context)
{
    struct listener *listener = context;
    event_add(listener->readable, NULL);
}

struct listener *listener_new(struct event_base *loop, int fd, int burst, struct log *log,
                              listener_accepted *accepted, void *context)
{
    struct listener *listener = malloc(sizeof *listener);
    if (listener == NULL) {
        descriptor_close(fd);
        return NULL;
    }
    *listener = (struct listener){
        .fd = fd,
        .burst = burst,
        .readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, listener),
        .rested = evtimer_new(loop, on_pause_over, listener),
        .log = log,
        .accepted = accepted,
        .context = context,
    };
    if (listener->readable == NULL || listener->rested == NULL ||
        event_add(listener->readable, NULL) != 0) {
        listener_free(listener);
        return NULL;
    }
    return listener;
}

void listener_free(struct listener *listener)
{
    if (listener == NULL)
        return;
    loop_event_free(listener->readable);
    loop_event_free(listener->rested);
    descriptor_close(listener->fd);
    free(listener);
}
