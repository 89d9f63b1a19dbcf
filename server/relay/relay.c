#include "server/relay/relay.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/random.h"
#include "common/base/thread.h"
#include "server/relay/pending_connection.h"
#include "server/relay/pipe.h"
#include "server/relay/relay_state.h"

enum {
    /* If the relay's thread shares a core with the scheduler's, the scheduler gets most of it. */
    NICENESS = 5
};

static void on_stop(int fd UNUSED, short events UNUSED, void *context)
{
    event_base_loopbreak(context);
}

static void *run_loop(void *loop)
{
    const id_t self = (id_t)gettid();
    setpriority(PRIO_PROCESS, self, getpriority(PRIO_PROCESS, self) + NICENESS);
    event_base_dispatch(loop);
    return NULL;
}

/* Limits the relay to a quarter of the process's descriptors. A link takes two. */
static void choose_limits(struct relay *relay)
{
    struct rlimit files = {RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    relay->most_links = MAX(MIN(files.rlim_cur / 10, LIMIT_RELAY_LINKS), 1);
    relay->most_unverified = MAX(MIN(files.rlim_cur / 20, LIMIT_RELAY_STRANGERS), 1);
}

static muster_status start(struct relay *relay, int fd, muster_error *error)
{
    relay->wakeup = descriptor_wakeup_new();
    relay->loop = relay->wakeup >= 0 ? loop_new() : NULL;
    if (relay->loop == NULL) {
        descriptor_close(fd);
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "set up the relay");
    }
    relay->listener =
        listener_new(relay->loop, fd, LISTENER_FEW, &relay->log, pending_connection_accept, relay);
    relay->stop_event = event_new(relay->loop, relay->wakeup, EV_READ, on_stop, relay->loop);
    if (relay->listener == NULL || relay->stop_event == NULL ||
        event_add(relay->stop_event, NULL) != 0)
        return error_no_memory(error);
    if (!random_fill(relay->key, sizeof relay->key))
        return error_set(error, MUSTER_INTERNAL, "the system gives no random numbers");
    return thread_start(&relay->thread, "muster-relay", run_loop, relay->loop, error);
}

muster_status relay_new(int fd, const struct address *advertised, const struct log *log,
                        struct relay **out, muster_error *error)
{
    struct relay *relay = calloc(1, sizeof *relay);
    if (relay == NULL) {
        descriptor_close(fd);
        return error_no_memory(error);
    }
    relay->address = address_format(advertised);
    relay->log = *log;
    choose_limits(relay);
    const muster_status status = start(relay, fd, error);
    relay->is_running = status == MUSTER_OK;
    if (status == MUSTER_OK)
        *out = relay;
    else
        relay_free(relay);
    return status;
}

void relay_free(struct relay *relay)
{
    if (relay == NULL)
        return;
    if (relay->is_running) {
        descriptor_wakeup_signal(relay->wakeup);
        pthread_join(relay->thread, NULL);
    }
    listener_free(relay->listener);
    pending_connections_free(relay);
    pipes_free(relay);
    loop_event_free(relay->stop_event);
    loop_free(relay->loop);
    descriptor_close(relay->wakeup);
    OPENSSL_cleanse(relay->key, sizeof relay->key);
    free(relay);
}

const char *relay_address(const struct relay *relay)
{
    return relay->address.text;
}

size_t relay_files(const struct relay *relay)
{
    return relay != NULL ? 2 * relay->most_links + relay->most_unverified : 0;
}

bool relay_write_tickets(const struct relay *relay, const struct meeting_terms *terms,
                         struct ticket out[2])
{
    return ticket_write_pair(relay->key, terms, clock_now_ms() + LIMIT_DETOUR_MS, out);
}

void relay_write_metrics(const struct relay *relay, struct metrics_page *page)
{
    metrics_add_single(page, "muster_relay_links", "Links that run through the relay.",
                       (double)relay->open_links);
    metrics_add_single(page, "muster_relay_joined_links_total", "Links that the relay has joined.",
                       (double)relay->joined_links);
    metrics_add_single(page, "muster_relay_bytes_total", "Bytes that the relay has passed on.",
                       (double)relay->copied_bytes);
    metrics_add_single(page, "muster_relay_refusals_total",
                       "Connections that the relay refused, for their ticket or at its limit.",
                       (double)relay->refusals);
}
