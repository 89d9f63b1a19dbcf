#include "common/net/dialer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/descriptor.h"
#include "common/net/lookup.h"
#include "common/net/socket.h"

struct dialer {
    struct event *event;
    struct address address;
    struct lookup *lookup;
    struct socket_addresses candidates;
    size_t tried;
    int64_t connect_ms;
    int fd;
    muster_error error;
    dialer_done *done;
    void *context;
};

static void await(struct dialer *dialer, int fd, short events, event_callback_fn callback,
                  int64_t timeout_ms)
{
    event_assign(dialer->event, event_get_base(dialer->event), fd, events, callback, dialer);
    loop_after(dialer->event, timeout_ms);
}

static void give_up(struct dialer *dialer)
{
    muster_error error = dialer->error;
    error.status = MUSTER_UNAVAILABLE;
    dialer->done(dialer->context, -1, &error);
}

static void note_failure(struct dialer *dialer, int failure)
{
    descriptor_close(dialer->fd);
    dialer->fd = -1;

    muster_error latest;
    char description[128];
    error_set(&latest, MUSTER_UNAVAILABLE, "%s",
              strerror_r(failure, description, sizeof description));
    if (!address_is_numeric(dialer->address.host))
        error_prepend(&latest, "%s",
                      address_of_socket(&dialer->candidates.items[dialer->tried - 1]).host);
    if (dialer->tried == 1) {
        dialer->error = latest;
        dialer->error.os_errno = failure;
        return;
    }
    error_append(&dialer->error, "; %s", latest.message);
    if (failure != ECONNREFUSED)
        dialer->error.os_errno = failure;
}

static void on_connected(int fd, short events, void *context);

static void try_next(struct dialer *dialer)
{
    while (dialer->tried < dialer->candidates.count) {
        const union socket_address *to = &dialer->candidates.items[dialer->tried++];
        dialer->fd = socket_new(to->any.sa_family);
        if (dialer->fd >= 0 &&
            (connect(dialer->fd, &to->any, socket_address_size(to)) == 0 || errno == EINPROGRESS)) {
            /* An address that swallows packets must not cost a node its lease. */
            await(dialer, dialer->fd, EV_WRITE, on_connected,
                  dialer->tried < dialer->candidates.count ? LIMIT_SHORT_CONNECT_MS
                                                           : dialer->connect_ms);
            return;
        }
        note_failure(dialer, errno);
    }
    give_up(dialer);
}

/* Dialling a closed local port for long enough ends with the kernel picking it as the source. */
static bool is_connected_to_itself(int fd)
{
    const struct address local = socket_local_address(fd);
    const struct address peer = socket_peer_address(fd);
    return local.port == peer.port && strcmp(local.host, peer.host) == 0;
}

static void on_connected(int fd, short events, void *context)
{
    struct dialer *dialer = context;
    int failure = ETIMEDOUT;
    if (events & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    if (failure == 0 && is_connected_to_itself(fd))
        failure = ECONNREFUSED;
    if (failure != 0) {
        note_failure(dialer, failure);
        try_next(dialer);
        return;
    }
    dialer->fd = -1;
    socket_send_at_once(fd);
    dialer->done(dialer->context, fd, NULL);
}

static void on_looked_up(int fd UNUSED, short events UNUSED, void *context)
{
    struct dialer *dialer = context;
    lookup_result(dialer->lookup, &dialer->candidates, &dialer->error);
    try_next(dialer);
}

static void on_start(int fd UNUSED, short events UNUSED, void *context)
{
    struct dialer *dialer = context;
    if (address_is_numeric(dialer->address.host)) {
        address_resolve(&dialer->address, &dialer->candidates, &dialer->error);
        try_next(dialer);
    } else if (lookup_new(&dialer->address, &dialer->lookup, &dialer->error) == MUSTER_OK) {
        await(dialer, lookup_descriptor(dialer->lookup), EV_READ, on_looked_up, LIMIT_CONNECT_MS);
    } else {
        give_up(dialer);
    }
}

struct dialer *dialer_new(struct event_base *loop, const struct address *address, dialer_done *done,
                          void *context)
{
    struct dialer *dialer = malloc(sizeof *dialer);
    if (dialer == NULL)
        return NULL;
    *dialer = (struct dialer){
        .event = evtimer_new(loop, on_start, dialer),
        .address = *address,
        .connect_ms = LIMIT_CONNECT_MS,
        .fd = -1,
        .done = done,
        .context = context,
    };
    if (dialer->event == NULL) {
        free(dialer);
        return NULL;
    }
    loop_soon(dialer->event);
    return dialer;
}

void dialer_set_timeout(struct dialer *dialer, int64_t connect_ms)
{
    dialer->connect_ms = connect_ms;
}

void dialer_free(struct dialer *dialer)
{
    if (dialer == NULL)
        return;
    event_free(dialer->event);
    lookup_free(dialer->lookup);
    descriptor_close(dialer->fd);
    free(dialer);
}
