#include "server/relay/pending_connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/base/macros.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/loop.h"
#include "common/net/socket.h"
#include "common/protocol/relay/relay_wire.h"
#include "server/relay/pipe.h"
#include "server/relay/ticket.h"

struct pending_connection {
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
    } received;
    size_t received_size;
    char meeting[2 * MEETING_BYTES + 1]; /* Empty until the ticket has been proved. */
};

/* Frees the connection, and returns its socket without closing it. */
static int free_keeping_socket(struct pending_connection *connection)
{
    const int fd = connection->fd;
    index_remove(&connection->relay->waiting_by_meeting, connection->meeting);
    list_remove(&connection->entry);
    loop_event_free(connection->event);
    free(connection);
    return fd;
}

static void drop(struct pending_connection *connection)
{
    descriptor_close(free_keeping_socket(connection));
}

/* The send cannot block or be partial, because a new socket has room for these few bytes. */
static void send_answer(const struct pending_connection *connection, enum relay_answer answer)
{
    send(connection->fd, &(uint8_t){(uint8_t)answer}, 1, MSG_NOSIGNAL);
}

static void refuse(struct pending_connection *connection, enum relay_answer answer)
{
    struct relay *relay = connection->relay;
    const struct address address = socket_peer_address(connection->fd);
    relay->refusals++;
    if (answer == RELAY_FULL)
        log_denial(&relay->log, "the relay refused %s: it has its limit of %zu links",
                   address_format(&address).text, relay->most_links);
    else
        log_refusal(&relay->log, "the relay refused %s: it has no valid ticket",
                    address_format(&address).text);
    send_answer(connection, answer);
    drop(connection);
}

static void pair_or_wait(struct pending_connection *connection)
{
    struct relay *relay = connection->relay;
    text_hex(connection->meeting, connection->received.pass.meeting, MEETING_BYTES);
    struct pending_connection *other = INDEX_FIND(&relay->waiting_by_meeting, connection->meeting,
                                                  struct pending_connection, meeting);
    if (other != NULL && other->received.pass.side != connection->received.pass.side) {
        send_answer(connection, RELAY_JOINED);
        send_answer(other, RELAY_JOINED);
        pipe_open(relay, (int[]){free_keeping_socket(connection), free_keeping_socket(other)});
        return;
    }
    /* A side that dials again has abandoned its earlier connection. */
    if (other != NULL)
        drop(other);
    /* Stripes only add speed, so they leave most of the room to links. */
    const size_t taken = relay->pipes.count + relay->waiting.count;
    if (connection->received.pass.is_stripe && taken >= relay->most_links / 4) {
        send_answer(connection, RELAY_FULL);
        drop(connection);
        return;
    }
    if (taken >= relay->most_links || !index_add(&relay->waiting_by_meeting, connection->meeting)) {
        refuse(connection, RELAY_FULL);
        return;
    }
    list_append(&relay->waiting, &connection->entry, connection);
    connection->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS;
    loop_at(connection->event, connection->deadline_ms);
}

static void read_ticket(struct pending_connection *connection)
{
    const ssize_t got =
        recv(connection->fd, (uint8_t *)&connection->received + connection->received_size,
             sizeof connection->received - connection->received_size, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        drop(connection);
        return;
    }
    connection->received_size += (size_t)MAX(got, 0);
    const bool may_be_ours = connection->received_size == 0 ||
                             connection->received.pass_size == sizeof connection->received.pass;
    if (may_be_ours && connection->received_size < sizeof connection->received)
        loop_at(connection->event, connection->deadline_ms);
    else if (may_be_ours &&
             ticket_is_proved(connection->relay->key, &connection->received.pass,
                              connection->challenge, connection->received.proof, clock_now_ms()))
        pair_or_wait(connection);
    else
        refuse(connection, RELAY_BAD_TICKET);
}

/* A connection that waits for the other side sends nothing, so it is readable only when it has
 * closed. */
static void on_event(int fd UNUSED, short events, void *context)
{
    struct pending_connection *connection = context;
    const bool is_waiting = connection->meeting[0] != '\0';
    if (!is_waiting && (events & EV_READ)) {
        read_ticket(connection);
        return;
    }
    if (is_waiting && !(events & EV_READ))
        send_answer(connection, RELAY_ALONE);
    drop(connection);
}

void pending_connection_accept(void *context, int fd)
{
    struct relay *relay = context;
    /* The oldest connection is dropped, so that idle ones cannot lock members out. */
    if (relay->unverified.count >= relay->most_unverified)
        drop(list_first(&relay->unverified));
    struct pending_connection *connection = malloc(sizeof *connection);
    if (connection == NULL) {
        descriptor_close(fd);
        return;
    }
    *connection = (struct pending_connection){
        .relay = relay,
        .fd = fd,
        .event = event_new(relay->loop, fd, EV_READ, on_event, connection),
        .deadline_ms = clock_now_ms() + LIMIT_HANDSHAKE_MS,
    };
    list_append(&relay->unverified, &connection->entry, connection);

    uint8_t greeting[RELAY_GREETING_BYTES + RELAY_CHALLENGE_BYTES] = RELAY_GREETING;
    const bool has_challenge = random_fill(connection->challenge, sizeof connection->challenge);
    memcpy(greeting + RELAY_GREETING_BYTES, connection->challenge, sizeof connection->challenge);
    if (connection->event != NULL && has_challenge &&
        send(fd, greeting, sizeof greeting, MSG_NOSIGNAL) == sizeof greeting)
        loop_at(connection->event, connection->deadline_ms);
    else
        drop(connection);
}

void pending_connections_free(struct relay *relay)
{
    LIST_EACH (struct pending_connection, connection, &relay->unverified, entry)
        drop(connection);
    LIST_EACH (struct pending_connection, connection, &relay->waiting, entry)
        drop(connection);
}
