/* A connection to the relay, from its challenge until the other side of its meeting has come. */
#include "server/relay/relay_parts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/socket.h"

struct visitor {
    struct relay *relay;
    struct list_entry entry;
    int fd;
    struct event *event;
    int64_t deadline_ms;
    uint8_t challenge[RELAY_CHALLENGE_BYTES];
    struct {
        uint8_t pass_size;
        struct pass pass;
        uint8_t proof[RELAY_DIGEST_BYTES];
    } said;
    size_t said_size;
    char meeting[2 * MEETING_BYTES + 1]; /* Empty while it is a stranger. */
};

/* Gives up its socket. */
static int visitor_free(struct visitor *visitor)
{
    const int fd = visitor->fd;
    index_remove(&visitor->relay->waiting_by_meeting, visitor->meeting);
    list_remove(&visitor->entry);
    loop_event_free(visitor->event);
    free(visitor);
    return fd;
}

static void drop(struct visitor *visitor)
{
    descriptor_close(visitor_free(visitor));
}

/* A new socket has room for these few bytes. */
static void tell(const struct visitor *visitor, enum relay_answer answer)
{
    send(visitor->fd, &(uint8_t){(uint8_t)answer}, 1, MSG_NOSIGNAL);
}

static void refuse(struct visitor *visitor, enum relay_answer answer)
{
    struct relay *relay = visitor->relay;
    const struct address address = socket_peer_address(visitor->fd);
    relay->refusals++;
    if (answer == RELAY_FULL)
        log_denial(&relay->log, "the relay refused %s: it has its limit of %zu links",
                   address_format(&address).text, relay->most_links);
    else
        log_refusal(&relay->log, "the relay refused %s: it has no valid ticket",
                    address_format(&address).text);
    tell(visitor, answer);
    drop(visitor);
}

static void meet(struct visitor *visitor)
{
    struct relay *relay = visitor->relay;
    text_hex(visitor->meeting, visitor->said.pass.meeting, MEETING_BYTES);
    struct visitor *other =
        INDEX_FIND(&relay->waiting_by_meeting, visitor->meeting, struct visitor, meeting);
    if (other != NULL && other->said.pass.side != visitor->said.pass.side) {
        tell(visitor, RELAY_JOINED);
        tell(other, RELAY_JOINED);
        pipe_open(relay, (int[]){visitor_free(visitor), visitor_free(other)});
        return;
    }
    /* A side that dials again has given its earlier connection up. */
    if (other != NULL)
        drop(other);
    if (relay->pipes.count + relay->waiting.count >= relay->most_links ||
        !index_add(&relay->waiting_by_meeting, visitor->meeting)) {
        refuse(visitor, RELAY_FULL);
        return;
    }
    list_append(&relay->waiting, &visitor->entry, visitor);
    visitor->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS;
    loop_at(visitor->event, visitor->deadline_ms);
}

static void read_ticket(struct visitor *visitor)
{
    const ssize_t got = recv(visitor->fd, (uint8_t *)&visitor->said + visitor->said_size,
                             sizeof visitor->said - visitor->said_size, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        drop(visitor);
        return;
    }
    visitor->said_size += (size_t)MAX(got, 0);
    const bool may_be_ours =
        visitor->said_size == 0 || visitor->said.pass_size == sizeof visitor->said.pass;
    if (may_be_ours && visitor->said_size < sizeof visitor->said)
        loop_at(visitor->event, visitor->deadline_ms);
    else if (may_be_ours &&
             ticket_is_proved(visitor->relay->key, &visitor->said.pass, visitor->challenge,
                              visitor->said.proof, clock_now_ms()))
        meet(visitor);
    else
        refuse(visitor, RELAY_BAD_TICKET);
}

/* One that waits has nothing to say, so it is readable only when it has gone. */
static void on_event(int fd UNUSED, short events, void *context)
{
    struct visitor *visitor = context;
    const bool is_waiting = visitor->meeting[0] != '\0';
    if (!is_waiting && (events & EV_READ)) {
        read_ticket(visitor);
        return;
    }
    if (is_waiting && !(events & EV_READ))
        tell(visitor, RELAY_ALONE);
    drop(visitor);
}

void visitor_welcome(void *context, int fd)
{
    struct relay *relay = context;
    /* The oldest makes way, so that idle connections cannot lock members out. */
    if (relay->strangers.count >= relay->most_strangers)
        drop(list_first(&relay->strangers));
    struct visitor *visitor = malloc(sizeof *visitor);
    if (visitor == NULL) {
        descriptor_close(fd);
        return;
    }
    *visitor = (struct visitor){relay, .fd = fd,
                                .event = event_new(relay->loop, fd, EV_READ, on_event, visitor),
                                .deadline_ms = clock_now_ms() + LIMIT_HANDSHAKE_MS};
    list_append(&relay->strangers, &visitor->entry, visitor);

    uint8_t greeting[RELAY_GREETING_BYTES + RELAY_CHALLENGE_BYTES] = RELAY_GREETING;
    const bool has_challenge = random_fill(visitor->challenge, sizeof visitor->challenge);
    memcpy(greeting + RELAY_GREETING_BYTES, visitor->challenge, sizeof visitor->challenge);
    if (visitor->event != NULL && has_challenge &&
        send(fd, greeting, sizeof greeting, MSG_NOSIGNAL) == sizeof greeting)
        loop_at(visitor->event, visitor->deadline_ms);
    else
        drop(visitor);
}

void visitors_free(struct relay *relay)
{
    LIST_EACH (struct visitor, visitor, &relay->strangers, entry)
        drop(visitor);
    LIST_EACH (struct visitor, visitor, &relay->waiting, entry)
        drop(visitor);
}
