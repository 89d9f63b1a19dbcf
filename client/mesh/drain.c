#include "client/mesh/drain.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "client/node/control.h"
#include "client/node/node_clock.h"
#include "common/base/descriptor.h"
#include "common/base/list.h"
#include "common/config/settings.h"
#include "common/net/backoff.h"
#include "common/net/loop.h"

struct drain {
    struct list_entry entry;
    muster_node *node;
    int fd;
    struct event *timer;
    struct backoff backoff;
    int64_t deadline_ms; /* This is on the node's clock. */
};

/* Whether the socket has unsent bytes that its peer may still want. A peer that has closed its own
 * side wants nothing more. Only TCP answers the ioctl. */
static bool is_needed(int fd)
{
    int unsent = 0;
    return ioctl(fd, SIOCOUTQNSD, &unsent) == 0 && unsent > 0 &&
           poll(&(struct pollfd){fd, POLLRDHUP, 0}, 1, 0) == 0;
}

static void drain_free(struct drain *drain)
{
    list_remove(&drain->entry);
    if (drain->node->loop.drains.count == 0)
        control_raise(drain->node->control, &drain->node->shared.is_drained);
    loop_event_free(drain->timer);
    descriptor_close(drain->fd);
    free(drain);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct drain *drain = context;
    /* The heartbeats may have ended, so this timer must read the node's clock often enough to keep
     * it going. */
    const int64_t pause_ms = backoff_next_ms(&drain->backoff);
    if (is_needed(drain->fd) && node_clock_ms(drain->node) < drain->deadline_ms)
        loop_after(drain->timer, MIN(pause_ms, INTERRUPT_POLL_MS));
    else
        drain_free(drain);
}

void drain_start(muster_node *node, int fd)
{
    struct drain *drain =
        node->loop.channel != NULL && is_needed(fd) ? calloc(1, sizeof *drain) : NULL;
    if (drain == NULL)
        return;
    drain->node = node;
    drain->deadline_ms = node_clock_ms(node) + settings_number(&node->settings, SETTING_OP_TIMEOUT);
    drain->timer = evtimer_new(control_loop(node->control), on_timer, drain);
    descriptor_begin();
    drain->fd = descriptor_end(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    list_append(&node->loop.drains, &drain->entry, drain);
    node->shared.is_drained = false;
    if (drain->timer != NULL && drain->fd >= 0 && shutdown(drain->fd, SHUT_WR) == 0)
        loop_soon(drain->timer);
    else
        drain_free(drain);
}

void drain_stop_all(muster_node *node)
{
    while (node->loop.drains.count > 0)
        drain_free(list_first(&node->loop.drains));
}
