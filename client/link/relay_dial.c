#include "client/link/relay_dial.h"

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

struct relay_dial {
    struct address address;
    struct dialer *dialer;
    struct event *event;
    int fd;
    int64_t deadline_ms;
    uint8_t received[OPENING_BYTES + 1];
    size_t received_size;
    bool has_ticket;
    uint8_t secret[RELAY_DIGEST_BYTES];
    uint8_t proof[1 + UINT8_MAX + RELAY_DIGEST_BYTES];
    dialer_done *done;
    void *context;
};

muster_status relay_dial_locate(const char *stated, const char *scheduler, struct address *out,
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

static void fail(struct relay_dial *dial, muster_error *error)
{
    error_prepend(error, "connect to the relay at %s", address_format(&dial->address).text);
    dial->done(dial->context, -1, error);
}

static muster_status send_ticket(struct relay_dial *dial, muster_error *error)
{
    const size_t size = 1U + dial->proof[0] + RELAY_DIGEST_BYTES;
    if (!relay_digest(dial->secret, dial->received + RELAY_GREETING_BYTES, RELAY_CHALLENGE_BYTES,
                      dial->proof + size - RELAY_DIGEST_BYTES))
        return error_no_memory(error);
    /* A new socket has room for these few bytes. */
    if (send(dial->fd, dial->proof, size, MSG_NOSIGNAL) != (ssize_t)size)
        return error_set(error, MUSTER_UNAVAILABLE, "it hung up");
    dial->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS + LIMIT_HANDSHAKE_MS;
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

/* The bytes after the relay's answer are the other member's, so this reads no further. */
static muster_status receive_some(struct relay_dial *dial, muster_error *error)
{
    const size_t end = dial->received_size < OPENING_BYTES ? OPENING_BYTES : sizeof dial->received;
    const ssize_t got =
        recv(dial->fd, dial->received + dial->received_size, end - dial->received_size, 0);
    if (got < 0 && errno == EAGAIN)
        return MUSTER_OK;
    if (got <= 0)
        return error_set(error, MUSTER_UNAVAILABLE, "it hung up");
    dial->received_size += (size_t)got;
    if (memcmp(dial->received, RELAY_GREETING, MIN(dial->received_size, RELAY_GREETING_BYTES)) != 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it is not a Muster relay");
    if (dial->received_size == OPENING_BYTES && dial->has_ticket)
        return send_ticket(dial, error);
    return dial->received_size == sizeof dial->received
               ? read_answer(dial->received[OPENING_BYTES], error)
               : MUSTER_OK;
}

static void on_event(int fd, short events, void *context)
{
    struct relay_dial *dial = context;
    muster_error error;
    const muster_status status =
        events & EV_READ
            ? receive_some(dial, &error)
            : error_set(&error, MUSTER_DEADLINE_EXCEEDED, "%s",
                        dial->received_size == 0 ? "it says nothing, so it is not a Muster relay"
                                                 : "it stopped answering");
    if (status != MUSTER_OK) {
        fail(dial, &error);
    } else if (dial->received_size == (dial->has_ticket ? sizeof dial->received : OPENING_BYTES)) {
        dial->fd = -1;
        dial->done(dial->context, fd, NULL);
    } else {
        loop_at(dial->event, dial->deadline_ms);
    }
}

static void on_dialled(void *context, int fd, const muster_error *cause)
{
    struct relay_dial *dial = context;
    if (fd < 0) {
        muster_error error = *cause;
        if (error.os_errno == ETIMEDOUT)
            error.status = MUSTER_DEADLINE_EXCEEDED;
        fail(dial, &error);
        return;
    }
    dial->fd = fd;
    dial->deadline_ms = clock_now_ms() + LIMIT_CONNECT_MS;
    event_assign(dial->event, event_get_base(dial->event), fd, EV_READ, on_event, dial);
    loop_at(dial->event, dial->deadline_ms);
}

struct relay_dial *relay_dial_new(struct event_base *loop, const struct address *address,
                                  const Muster__V1__RelayTicket *ticket, dialer_done *done,
                                  void *context)
{
    struct relay_dial *dial = malloc(sizeof *dial);
    if (dial == NULL)
        return NULL;
    *dial = (struct relay_dial){.address = *address,
                                .dialer = dialer_new(loop, address, on_dialled, dial),
                                .event = evtimer_new(loop, on_event, dial),
                                .fd = -1,
                                .has_ticket = ticket != NULL,
                                .done = done,
                                .context = context};
    /* A ticket of the wrong shape is sent empty, and the relay refuses it. */
    if (ticket != NULL && ticket->pass.len > 0 && ticket->pass.len <= UINT8_MAX &&
        ticket->secret.len == sizeof dial->secret) {
        dial->proof[0] = (uint8_t)ticket->pass.len;
        memcpy(dial->proof + 1, ticket->pass.data, ticket->pass.len);
        memcpy(dial->secret, ticket->secret.data, sizeof dial->secret);
    }
    if (dial->dialer != NULL && dial->event != NULL)
        return dial;
    relay_dial_free(dial);
    return NULL;
}

void relay_dial_free(struct relay_dial *dial)
{
    if (dial == NULL)
        return;
    dialer_free(dial->dialer);
    loop_event_free(dial->event);
    descriptor_close(dial->fd);
    OPENSSL_cleanse(dial->secret, sizeof dial->secret);
    free(dial);
}
