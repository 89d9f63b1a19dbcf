#include "client/mesh/connector.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/link/handshake.h"
#include "client/link/link.h"
#include "client/link/relay_dial.h"
#include "client/mesh/link_failure.h"
#include "client/mesh/new_link.h"
#include "client/mesh/peer.h"
#include "client/node/control.h"
#include "client/node/node_clock.h"
#include "client/node/path_cache.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/backoff.h"
#include "common/net/loop.h"
#include "common/rpc/channel.h"

enum {
    PATH_COUNT = MUSTER_PATH_RELAYED,
    FIRST_REPEAT_MS = 200
};

struct attempt {
    int32_t path;
    int64_t connect_ms;
};

struct connector {
    struct peer *peer;
    /* Each path is tried once, most with a short timeout. Those that merely timed out are then
     * added again with a longer one. */
    struct attempt attempts[2 * PATH_COUNT];
    uint32_t count;
    uint32_t index;
    muster_error failures[PATH_COUNT + 1]; /* The last error on each path, indexed by path. */

    /* The remaining fields belong to the current attempt. */
    struct event *timer;
    struct backoff backoff;
    int drops;
    int64_t deadline_ms;
    /* How far the node's clock was behind the system's when the attempt began. */
    int64_t suspended_ms;
    struct rpc_request *signal;
    struct relay_dial *relay;
    struct handshake *handshake;
};

static int32_t path_of(const struct connector *connector)
{
    return connector->attempts[connector->index].path;
}

static void end_attempt(struct connector *connector)
{
    rpc_request_cancel(connector->signal);
    relay_dial_free(connector->relay);
    handshake_free(connector->handshake);
    connector->signal = NULL;
    connector->relay = NULL;
    connector->handshake = NULL;
}

void connector_stop(struct peer *peer)
{
    if (peer->connector == NULL)
        return;
    end_attempt(peer->connector);
    loop_event_free(peer->connector->timer);
    free(peer->connector);
    peer->connector = NULL;
}

static int64_t count_suspended_ms(const struct connector *connector)
{
    return clock_now_ms() - node_clock_ms(connector->peer->mesh->node);
}

/* An attempt that ran out of time while either side was suspended says nothing about its path. */
static bool was_suspended(const struct connector *connector, const muster_error *error)
{
    return (error->status == MUSTER_DEADLINE_EXCEEDED || error->os_errno == ETIMEDOUT) &&
           count_suspended_ms(connector) - connector->suspended_ms > FIRST_REPEAT_MS;
}

static void begin_attempt(struct connector *connector)
{
    connector->suspended_ms = count_suspended_ms(connector);
    connector->backoff = (struct backoff){0};
    connector->drops = 0;
    connector->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS;
    loop_soon(connector->timer);
}

/* Joins the reasons why each path before `end` was not used. */
static muster_error explain(const struct connector *connector, int32_t end)
{
    muster_error why = {MUSTER_UNAVAILABLE};
    for (int32_t path = MUSTER_PATH_DIRECT; path < end; path++) {
        const muster_error *failure = &connector->failures[path];
        if (failure->status != MUSTER_OK)
            error_append(&why, "%s%s", why.message[0] != '\0' ? "; " : "", failure->message);
        if (why.os_errno == 0)
            why.os_errno = failure->os_errno;
    }
    return why;
}

static void fail_attempt(struct connector *connector, const muster_error *error, bool is_final)
{
    struct peer *peer = connector->peer;
    /* A dial that has been admitted may be a link at the other end already. */
    if (peer->admitted_handshakes > 0) {
        loop_after(connector->timer, FIRST_REPEAT_MS);
        return;
    }
    if (!is_final && was_suspended(connector, error)) {
        end_attempt(connector);
        begin_attempt(connector);
        return;
    }
    const struct attempt failed = connector->attempts[connector->index];
    connector->failures[failed.path] = *error;
    end_attempt(connector);
    if (error->os_errno == ETIMEDOUT && failed.connect_ms == LIMIT_SHORT_CONNECT_MS)
        connector->attempts[connector->count++] =
            (struct attempt){failed.path, LIMIT_SECOND_CONNECT_MS};
    if (!is_final && ++connector->index < connector->count) {
        begin_attempt(connector);
        return;
    }
    const muster_error why = explain(connector, PATH_COUNT + 1);
    connector_stop(peer);
    mesh_suspect_link(peer, &why);
}

static void fail_for_memory(struct connector *connector)
{
    muster_error error;
    error_no_memory(&error);
    fail_attempt(connector, &error, true);
}

static void try_again(struct connector *connector)
{
    end_attempt(connector);
    loop_after(connector->timer, backoff_next_ms(&connector->backoff));
}

void connector_succeed(struct peer *peer)
{
    const struct connector *connector = peer->connector;
    if (connector == NULL)
        return;
    const muster_error why = explain(connector, path_of(connector));
    if (why.message[0] != '\0')
        peer->detour = strdup(why.message);
    path_cache_note(&peer->mesh->node->loop.paths, peer->fingerprint, path_of(connector));
    connector_stop(peer);
}

static void on_handshake_done(void *context, enum handshake_outcome outcome, struct link *link,
                              const muster_error *cause)
{
    struct connector *connector = context;
    struct peer *peer = connector->peer;
    if (outcome == HANDSHAKE_LINKED) {
        connector_succeed(peer);
        peer_take_link(peer, link);
        return;
    }
    /* A path that connects and then carries nothing is too slow to try again, if there is
     * another. */
    const bool is_worth_repeating =
        cause->status != MUSTER_DEADLINE_EXCEEDED || connector->index + 1 == connector->count;
    if (outcome == HANDSHAKE_LATER || (outcome == HANDSHAKE_DROPPED && is_worth_repeating &&
                                       ++connector->drops < LIMIT_DIAL_ATTEMPTS)) {
        try_again(connector);
        return;
    }
    muster_error error = *cause;
    if (path_of(connector) == MUSTER_PATH_RELAYED)
        error_prepend(&error, "through the relay");
    else
        error_prepend(&error, "connect to %s", peer->address);
    if (peer->inbound == MUSTER__V1__INBOUND__INBOUND_PROMISED)
        error_append(&error, "; that is its MUSTER_ADVERTISE");
    /* A refusal comes from the member itself, which would refuse on any path. */
    fail_attempt(connector, &error, error.status == MUSTER_PERMISSION_DENIED);
}

static void dial(struct connector *connector)
{
    const struct attempt *attempt = &connector->attempts[connector->index];
    struct link_params params = peer_link_params(connector->peer, attempt->path);
    params.connect_ms = attempt->connect_ms;
    muster_error error;
    if (peer_dial(connector->peer, &params,
                  &(struct handshake_callbacks){.done = on_handshake_done, .context = connector},
                  &connector->handshake, &error) != MUSTER_OK)
        fail_attempt(connector, &error, false);
}

static void on_relay_joined(void *context, int fd, const muster_error *error)
{
    struct connector *connector = context;
    if (fd < 0) {
        if (error->status == MUSTER_UNAVAILABLE && ++connector->drops < LIMIT_DIAL_ATTEMPTS)
            try_again(connector);
        else
            fail_attempt(connector, error, false);
        return;
    }
    const muster_node *node = connector->peer->mesh->node;
    const struct link_params params = peer_link_params(connector->peer, MUSTER_PATH_RELAYED);
    end_attempt(connector);
    event_del(connector->timer);
    connector->handshake = handshake_begin(
        control_loop(node->control), node->peer_tls, fd, &params,
        &(struct handshake_callbacks){.done = on_handshake_done, .context = connector});
    if (connector->handshake == NULL)
        fail_for_memory(connector);
}

static void on_signal_answered(void *context, const ProtobufCMessage *message)
{
    struct connector *connector = context;
    const Muster__V1__SignalPeerResponse *response = (const void *)message;
    /* If the dial cannot start, the next repeat of the signal tries again. */
    if (path_of(connector) == MUSTER_PATH_RELAYED && connector->relay == NULL)
        mesh_dial_relay(connector->peer->mesh, response->ticket, on_relay_joined, connector,
                        &connector->relay, NULL);
}

/* Gives the index of the next direct attempt, or the count if there is none. */
static uint32_t find_own_dial(const struct connector *connector)
{
    uint32_t index = connector->index;
    while (index < connector->count && connector->attempts[index].path != MUSTER_PATH_DIRECT)
        index++;
    return index;
}

static bool has_own_dial_left(const struct connector *connector)
{
    return find_own_dial(connector) < connector->count;
}

/* Moves the remaining direct attempt to the front and starts it. A link that can be had without the
 * scheduler must not wait for the scheduler to come back. */
static void dial_first(struct connector *connector)
{
    const uint32_t place = find_own_dial(connector);
    const struct attempt own = connector->attempts[place];
    for (uint32_t i = place; i > connector->index; i--)
        connector->attempts[i] = connector->attempts[i - 1];
    connector->attempts[connector->index] = own;
    end_attempt(connector);
    begin_attempt(connector);
}

/* The scheduler passes a signal on at most once and keeps nothing, so the signal is repeated until
 * the attempt ends. */
static void on_signal_done(void *context, const muster_error *error)
{
    struct connector *connector = context;
    const muster_node *node = connector->peer->mesh->node;
    connector->signal = NULL;
    const bool is_away = error != NULL && (error->status == MUSTER_UNAVAILABLE ||
                                           error->status == MUSTER_DEADLINE_EXCEEDED);
    if (is_away && has_own_dial_left(connector) && connector->peer->admitted_handshakes == 0) {
        dial_first(connector);
        return;
    }
    if (error != NULL && (!is_away || node->shared.is_scheduler_lost)) {
        fail_attempt(connector, error, error->status == MUSTER_ABORTED);
        return;
    }
    if (is_away)
        connector->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS;
    const int64_t pause_ms = backoff_next_ms(&connector->backoff);
    loop_after(connector->timer, FIRST_REPEAT_MS + pause_ms);
}

static void send_signal(struct connector *connector)
{
    muster_node *node = connector->peer->mesh->node;
    const bool is_reversed = path_of(connector) == MUSTER_PATH_REVERSED;
    if (clock_now_ms() >= connector->deadline_ms) {
        muster_error error;
        error_set(&error, MUSTER_DEADLINE_EXCEEDED, "it did not %s in %s",
                  is_reversed ? "dial back" : "come to the relay",
                  text_duration(LIMIT_DETOUR_MS).text);
        fail_attempt(connector, &error, false);
        return;
    }
    Muster__V1__PeerSignal signal = peer_signal(
        connector->peer, is_reversed ? MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_DIAL_ME
                                     : MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY);
    signal.attempt = connector->index;
    signal.timeout_ms = connector->attempts[connector->index].connect_ms;
    Muster__V1__SignalPeerRequest request = MUSTER__V1__SIGNAL_PEER_REQUEST__INIT;
    request.lease = node->lease;
    request.signal = &signal;
    const struct rpc_request_options options = {
        .deadline_ms = clock_now_ms() +
                       (has_own_dial_left(connector) ? LIMIT_SHORT_CONNECT_MS : LIMIT_CONNECT_MS),
        .received = on_signal_answered,
        .done = on_signal_done,
        .context = connector};
    connector->signal =
        rpc_request_start(node->loop.channel, &method_signal_peer, &request.base, &options);
    if (connector->signal == NULL)
        fail_for_memory(connector);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct connector *connector = context;
    if (path_of(connector) == MUSTER_PATH_DIRECT)
        dial(connector);
    else if (connector->signal == NULL)
        send_signal(connector);
}

bool connector_awaits_dial(const struct peer *peer)
{
    return peer->connector != NULL && path_of(peer->connector) == MUSTER_PATH_REVERSED;
}

void connector_take_failure(struct peer *peer, const Muster__V1__PeerSignal *signal)
{
    struct connector *connector = peer->connector;
    if (connector == NULL || connector->index != signal->attempt || connector->handshake != NULL ||
        path_of(connector) == MUSTER_PATH_DIRECT)
        return;
    const bool breaks_promise = path_of(connector) == MUSTER_PATH_REVERSED &&
                                peer->mesh->node->inbound == MUSTER__V1__INBOUND__INBOUND_PROMISED;
    muster_error error;
    error_set(&error, MUSTER_UNAVAILABLE, "%s%s%s",
              path_of(connector) == MUSTER_PATH_RELAYED ? "on the other side, " : "",
              signal->message, breaks_promise ? "; that is its MUSTER_ADVERTISE" : "");
    error.os_errno = signal->has_timed_out ? ETIMEDOUT : 0;
    fail_attempt(connector, &error, breaks_promise);
}

/* Lists the attempts. An address that was advertised gets no fallback, because going round it would
 * hide the user's mistake. */
static void plan(struct connector *connector)
{
    const struct peer *peer = connector->peer;
    const muster_node *node = peer->mesh->node;
    if (peer->inbound == MUSTER__V1__INBOUND__INBOUND_PROMISED) {
        connector->attempts[connector->count++] =
            (struct attempt){MUSTER_PATH_DIRECT, LIMIT_CONNECT_MS};
        return;
    }
    if (peer->inbound == MUSTER__V1__INBOUND__INBOUND_NONE && !peer->is_local)
        error_set(&connector->failures[MUSTER_PATH_DIRECT], MUSTER_UNAVAILABLE,
                  "node %s only dials out", peer->node_id);
    if (node->inbound == MUSTER__V1__INBOUND__INBOUND_NONE)
        error_set(&connector->failures[MUSTER_PATH_REVERSED], MUSTER_UNAVAILABLE,
                  "node %s only dials out", node->id);
    const int32_t first = path_cache_recall(&node->loop.paths, peer->fingerprint);
    for (int32_t i = 0; i < PATH_COUNT; i++) {
        const int32_t path = (first - 1 + i) % PATH_COUNT + 1;
        const bool has_short_timeout =
            path == MUSTER_PATH_DIRECT || (path == MUSTER_PATH_REVERSED &&
                                           node->inbound != MUSTER__V1__INBOUND__INBOUND_PROMISED);
        if (connector->failures[path].status == MUSTER_OK)
            connector->attempts[connector->count++] = (struct attempt){
                path, has_short_timeout ? LIMIT_SHORT_CONNECT_MS : LIMIT_CONNECT_MS};
    }
}

void connector_start(struct peer *peer)
{
    struct connector *connector = peer->connector = calloc(1, sizeof *connector);
    if (connector != NULL)
        connector->timer =
            evtimer_new(control_loop(peer->mesh->node->control), on_timer, connector);
    if (connector == NULL || connector->timer == NULL) {
        muster_error error;
        error_no_memory(&error);
        connector_stop(peer);
        mesh_suspect_link(peer, &error);
        return;
    }
    connector->peer = peer;
    plan(connector);
    begin_attempt(connector);
}
