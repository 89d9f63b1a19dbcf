#include "client/link/relay_visit.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/protocol/relay/relay_wire.h"

enum {
    OPENING_BYTES = RELAY_GREETING_BYTES + RELAY_CHALLENGE_BYTES
};

struct relay_visit {
    struct address address;
    struct dialer *dialer;
    struct event *event;
    int fd;
    int64_t deadline_ms;
    uint8_t heard[OPENING_BYTES + 1];
    size_t heard_size;
    bool has_ticket;
    uint8_t secret[RELAY_DIGEST_BYTES];
    uint8_t said[1 + UINT8_MAX + RELAY_DIGEST_BYTES];
    dialer_done *done;
    void *context;
};

muster_status relay_visit_locate(const char *stated, const char *scheduler, struct address *out,
                                 muster_error *error)
{
    struct address fallback;
    if (address_parse(stated, ADDRESS_ADVERTISE, out, NULL) != MUSTER_OK || out->port < 0 ||
        address_parse(scheduler, ADDRESS_DIAL, &fallback, NULL) != MUSTER_OK)
        return error_set(error, MUSTER_INTERNAL, "the scheduler gave \"%.100s\" for its relay",
                         stated);
    if (out->host[0] == '\0')
        TEXT_COPY(out->host, fallback.host);
    return MUSTER_OK;
}

static void fail(struct relay_visit *visit, muster_error *error)
{
    error_prepend(error, "connect to the relay at %s", address_format(&visit->address).text);
    visit->done(visit->context, -1, error);
}

static muster_status show_ticket(struct relay_visit *visit, muster_error *error)
{
    const size_t size = 1U + visit->said[0] + RELAY_DIGEST_BYTES;
    if (!relay_digest(visit->secret, visit->heard + RELAY_GREETING_BYTES, RELAY_CHALLENGE_BYTES,
                      visit->said + size - RELAY_DIGEST_BYTES))
        return error_no_memory(error);
    /* A new socket has room for these few bytes. */
    if (send(visit->fd, visit->said, size, MSG_NOSIGNAL) != (ssize_t)size)
        return error_set(error, MUSTER_UNAVAILABLE, "it hung up");
    visit->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS + LIMIT_HANDSHAKE_MS;
    return MUSTER_OK;
}

static muster_status read_answer(enum relay_answer answer, muster_error *error)
{
    switch (answer) {
    case RELAY_JOINED:
        return MUSTER_OK;
    case RELAY_BAD_TICKET:
        return error_set(error, MUSTER_UNAVAILABLE,
                         "it refused the ticket, so it is not this scheduler's");
    case RELAY_FULL:
        return error_set(error, MUSTER_UNAVAILABLE, "it is at its limit of links");
    case RELAY_ALONE:
        return error_set(error, MUSTER_DEADLINE_EXCEEDED, "the other member did not come");
    }
    return error_set(error, MUSTER_FAILED_PRECONDITION, "its answer is unknown");
}

/* What follows the answer is the other member's, so no byte too many is read. */
static muster_status hear(struct relay_visit *visit, muster_error *error)
{
    const size_t end = visit->heard_size < OPENING_BYTES ? OPENING_BYTES : sizeof visit->heard;
    const ssize_t got =
        recv(visit->fd, visit->heard + visit->heard_size, end - visit->heard_size, 0);
    if (got < 0 && errno == EAGAIN)
        return MUSTER_OK;
    if (got <= 0)
        return error_set(error, MUSTER_UNAVAILABLE, "it hung up");
    visit->heard_size += (size_t)got;
    if (memcmp(visit->heard, RELAY_GREETING, MIN(visit->heard_size, RELAY_GREETING_BYTES)) != 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it is not a Muster relay");
    if (visit->heard_size == OPENING_BYTES && visit->has_ticket)
        return show_ticket(visit, error);
    return visit->heard_size == sizeof visit->heard
               ? read_answer(visit->heard[OPENING_BYTES], error)
               : MUSTER_OK;
}

static void on_event(int fd, short events, void *context)
{
    struct relay_visit *visit = context;
    muster_error error;
    const muster_status status =
        events & EV_READ
            ? hear(visit, &error)
            : error_set(&error, MUSTER_DEADLINE_EXCEEDED, "%s",
                        visit->heard_size == 0 ? "it says nothing, so it is not a Muster relay"
                                               : "it stopped answering");
    if (status != MUSTER_OK) {
        fail(visit, &error);
    } else if (visit->heard_size == (visit->has_ticket ? sizeof visit->heard : OPENING_BYTES)) {
        visit->fd = -1;
        visit->done(visit->context, fd, NULL);
    } else {
        loop_at(visit->event, visit->deadline_ms);
    }
}

static void on_dialled(void *context, int fd, const muster_error *cause)
{
    struct relay_visit *visit = context;
    if (fd < 0) {
        muster_error error = *cause;
        if (error.os_errno == ETIMEDOUT)
            error.status = MUSTER_DEADLINE_EXCEEDED;
        fail(visit, &error);
        return;
    }
    visit->fd = fd;
    visit->deadline_ms = clock_now_ms() + LIMIT_CONNECT_MS;
    event_assign(visit->event, event_get_base(visit->event), fd, EV_READ, on_event, visit);
    loop_at(visit->event, visit->deadline_ms);
}

struct relay_visit *relay_visit_new(struct event_base *loop, const struct address *address,
                                    const Muster__V1__RelayTicket *ticket, dialer_done *done,
                                    void *context)
{
    struct relay_visit *visit = malloc(sizeof *visit);
    if (visit == NULL)
        return NULL;
    *visit = (struct relay_visit){*address,
                                  dialer_new(loop, address, on_dialled, visit),
                                  evtimer_new(loop, on_event, visit),
                                  .fd = -1,
                                  .has_ticket = ticket != NULL,
                                  .done = done,
                                  .context = context};
    /* One of the wrong shape is the relay's to refuse. */
    if (ticket != NULL && ticket->pass.len > 0 && ticket->pass.len <= UINT8_MAX &&
        ticket->secret.len == sizeof visit->secret) {
        visit->said[0] = (uint8_t)ticket->pass.len;
        memcpy(visit->said + 1, ticket->pass.data, ticket->pass.len);
        memcpy(visit->secret, ticket->secret.data, sizeof visit->secret);
    }
    if (visit->dialer != NULL && visit->event != NULL)
        return visit;
    relay_visit_free(visit);
    return NULL;
}

void relay_visit_free(struct relay_visit *visit)
{
    if (visit == NULL)
        return;
    dialer_free(visit->dialer);
    loop_event_free(visit->event);
    descriptor_close(visit->fd);
    OPENSSL_cleanse(visit->secret, sizeof visit->secret);
    free(visit);
}
