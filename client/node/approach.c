#include "client/node/approach.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/link/relay_visit.h"
#include "client/node/mesh_parts.h"
#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    PATH_COUNT = MUSTER_PATH_RELAYED,
    FIRST_REPEAT_MS = 200
};

struct attempt {
    int32_t path;
    int64_t connect_ms;
};

struct approach {
    struct peer *peer;
    /* Each path once, in haste; then with patience those that merely timed out. */
    struct attempt attempts[2 * PATH_COUNT];
    uint32_t count;
    uint32_t index;
    muster_error failures[PATH_COUNT + 1]; /* By path. */

    /* Of the current attempt. */
    struct event *timer;
    struct backoff backoff;
    int drops;
    int64_t deadline_ms;
    int64_t suspended_ms; /* How far the node's clock was behind when the attempt began. */
    struct rpc_request *signal;
    struct relay_visit *visit;
    struct handshake *handshake;
};

static int32_t path_of(const struct approach *approach)
{
    return approach->attempts[approach->index].path;
}

static void end_attempt(struct approach *approach)
{
    rpc_request_cancel(approach->signal);
    relay_visit_free(approach->visit);
    handshake_free(approach->handshake);
    approach->signal = NULL;
    approach->visit = NULL;
    approach->handshake = NULL;
}

void approach_stop(struct peer *peer)
{
    if (peer->approach == NULL)
        return;
    end_attempt(peer->approach);
    loop_event_free(peer->approach->timer);
    free(peer->approach);
    peer->approach = NULL;
}

static int64_t count_suspended_ms(const struct approach *approach)
{
    return clock_now_ms() - node_clock_ms(approach->peer->mesh->node);
}

/* An attempt that ran out of time while either side was suspended says nothing about its path. */
static bool was_suspended(const struct approach *approach, const muster_error *error)
{
    return (error->status == MUSTER_DEADLINE_EXCEEDED || error->os_errno == ETIMEDOUT) &&
           count_suspended_ms(approach) - approach->suspended_ms > FIRST_REPEAT_MS;
}

static void begin_attempt(struct approach *approach)
{
    approach->suspended_ms = count_suspended_ms(approach);
    approach->backoff = (struct backoff){0};
    approach->drops = 0;
    approach->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS;
    loop_soon(approach->timer);
}

/* Why each path before `end` is not used. */
static muster_error explain(const struct approach *approach, int32_t end)
{
    muster_error why = {MUSTER_UNAVAILABLE};
    for (int32_t path = MUSTER_PATH_DIRECT; path < end; path++) {
        const muster_error *failure = &approach->failures[path];
        if (failure->status != MUSTER_OK)
            error_append(&why, "%s%s", why.message[0] != '\0' ? "; " : "", failure->message);
        if (why.os_errno == 0)
            why.os_errno = failure->os_errno;
    }
    return why;
}

static void fail_attempt(struct approach *approach, const muster_error *error, bool is_final)
{
    struct peer *peer = approach->peer;
    /* A dial that has been admitted may be a link at the other end already. */
    if (peer->arrivals > 0) {
        loop_after(approach->timer, FIRST_REPEAT_MS);
        return;
    }
    if (!is_final && was_suspended(approach, error)) {
        end_attempt(approach);
        begin_attempt(approach);
        return;
    }
    const struct attempt failed = approach->attempts[approach->index];
    approach->failures[failed.path] = *error;
    end_attempt(approach);
    if (error->os_errno == ETIMEDOUT && failed.connect_ms == LIMIT_HASTY_CONNECT_MS)
        approach->attempts[approach->count++] =
            (struct attempt){failed.path, LIMIT_SECOND_CONNECT_MS};
    if (!is_final && ++approach->index < approach->count) {
        begin_attempt(approach);
        return;
    }
    const muster_error why = explain(approach, PATH_COUNT + 1);
    approach_stop(peer);
    mesh_suspect(peer, &why);
}

static void fail_for_memory(struct approach *approach)
{
    muster_error error;
    error_no_memory(&error);
    fail_attempt(approach, &error, true);
}

static void try_again(struct approach *approach)
{
    end_attempt(approach);
    loop_after(approach->timer, backoff_next_ms(&approach->backoff));
}

void approach_succeed(struct peer *peer)
{
    const struct approach *approach = peer->approach;
    if (approach == NULL)
        return;
    const muster_error why = explain(approach, path_of(approach));
    if (why.message[0] != '\0')
        peer->detour = strdup(why.message);
    path_memory_note(&peer->mesh->node->paths, peer->fingerprint, path_of(approach));
    approach_stop(peer);
}

static void on_shaken(void *context, enum handshake_outcome outcome, struct link *link,
                      const muster_error *cause)
{
    struct approach *approach = context;
    struct peer *peer = approach->peer;
    if (outcome == HANDSHAKE_LINKED) {
        peer_take_link(peer, link);
        return;
    }
    /* A path that connects and then carries nothing is too slow to insist on, if there is another.
     */
    const bool is_worth_repeating =
        cause->status != MUSTER_DEADLINE_EXCEEDED || approach->index + 1 == approach->count;
    if (outcome == HANDSHAKE_LATER || (outcome == HANDSHAKE_DROPPED && is_worth_repeating &&
                                       ++approach->drops < LIMIT_DIAL_ATTEMPTS)) {
        try_again(approach);
        return;
    }
    muster_error error = *cause;
    if (path_of(approach) == MUSTER_PATH_RELAYED)
        error_prepend(&error, "through the relay");
    else
        error_prepend(&error, "connect to %s", peer->address);
    if (peer->inbound == MUSTER__V1__INBOUND__INBOUND_PROMISED)
        error_append(&error, "; that is its MUSTER_ADVERTISE");
    /* The member itself has refused, and would on any path. */
    fail_attempt(approach, &error, error.status == MUSTER_PERMISSION_DENIED);
}

static void dial(struct approach *approach)
{
    const struct attempt *attempt = &approach->attempts[approach->index];
    muster_error error;
    if (peer_dial(approach->peer, attempt->path, attempt->connect_ms,
                  &(struct handshake_callbacks){.done = on_shaken, .context = approach},
                  &approach->handshake, &error) != MUSTER_OK)
        fail_attempt(approach, &error, false);
}

static void on_met(void *context, int fd, const muster_error *error)
{
    struct approach *approach = context;
    if (fd < 0) {
        if (error->status == MUSTER_UNAVAILABLE && ++approach->drops < LIMIT_DIAL_ATTEMPTS)
            try_again(approach);
        else
            fail_attempt(approach, error, false);
        return;
    }
    const muster_node *node = approach->peer->mesh->node;
    const struct link_terms terms = peer_terms(approach->peer, MUSTER_PATH_RELAYED);
    end_attempt(approach);
    event_del(approach->timer);
    approach->handshake =
        handshake_begin(control_loop(node->control), node->peer_tls, fd, &terms,
                        &(struct handshake_callbacks){.done = on_shaken, .context = approach});
    if (approach->handshake == NULL)
        fail_for_memory(approach);
}

static void on_signal_answered(void *context, const ProtobufCMessage *message)
{
    struct approach *approach = context;
    const Muster__V1__SignalPeerResponse *response = (const void *)message;
    /* If this fails, the next repeat tries again. */
    if (path_of(approach) == MUSTER_PATH_RELAYED && approach->visit == NULL)
        mesh_visit_relay(approach->peer->mesh, response->ticket, on_met, approach, &approach->visit,
                         NULL);
}

/* Its index, or the count. */
static uint32_t find_own_dial(const struct approach *approach)
{
    uint32_t index = approach->index;
    while (index < approach->count && approach->attempts[index].path != MUSTER_PATH_DIRECT)
        index++;
    return index;
}

static bool has_own_dial_left(const struct approach *approach)
{
    return find_own_dial(approach) < approach->count;
}

/* A link that can be had without the scheduler must not wait for it. */
static void dial_first(struct approach *approach)
{
    const uint32_t place = find_own_dial(approach);
    const struct attempt own = approach->attempts[place];
    for (uint32_t i = place; i > approach->index; i--)
        approach->attempts[i] = approach->attempts[i - 1];
    approach->attempts[approach->index] = own;
    end_attempt(approach);
    begin_attempt(approach);
}

/* The scheduler passes a signal on at most once, and keeps nothing. So it is repeated. */
static void on_signal_done(void *context, const muster_error *error)
{
    struct approach *approach = context;
    const muster_node *node = approach->peer->mesh->node;
    approach->signal = NULL;
    const bool is_away = error != NULL && (error->status == MUSTER_UNAVAILABLE ||
                                           error->status == MUSTER_DEADLINE_EXCEEDED);
    if (is_away && has_own_dial_left(approach) && approach->peer->arrivals == 0) {
        dial_first(approach);
        return;
    }
    if (error != NULL && (!is_away || node->is_scheduler_lost)) {
        fail_attempt(approach, error, error->status == MUSTER_ABORTED);
        return;
    }
    if (is_away)
        approach->deadline_ms = clock_now_ms() + LIMIT_DETOUR_MS;
    const int64_t pause_ms = backoff_next_ms(&approach->backoff);
    loop_after(approach->timer, FIRST_REPEAT_MS + pause_ms);
}

static void ask(struct approach *approach)
{
    muster_node *node = approach->peer->mesh->node;
    const bool is_reversed = path_of(approach) == MUSTER_PATH_REVERSED;
    if (clock_now_ms() >= approach->deadline_ms) {
        muster_error error;
        error_set(&error, MUSTER_DEADLINE_EXCEEDED, "it did not %s in %s",
                  is_reversed ? "dial back" : "come to the relay",
                  text_duration(LIMIT_DETOUR_MS).text);
        fail_attempt(approach, &error, false);
        return;
    }
    Muster__V1__PeerSignal signal = peer_signal(
        approach->peer, is_reversed ? MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_DIAL_ME
                                    : MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY);
    signal.attempt = approach->index;
    signal.timeout_ms = approach->attempts[approach->index].connect_ms;
    Muster__V1__SignalPeerRequest request = MUSTER__V1__SIGNAL_PEER_REQUEST__INIT;
    request.lease = node->lease;
    request.signal = &signal;
    const struct rpc_request_options options = {
        clock_now_ms() + (has_own_dial_left(approach) ? LIMIT_HASTY_CONNECT_MS : LIMIT_CONNECT_MS),
        .received = on_signal_answered, .done = on_signal_done, .context = approach};
    approach->signal =
        rpc_request_start(node->channel, &method_signal_peer, &request.base, &options);
    if (approach->signal == NULL)
        fail_for_memory(approach);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct approach *approach = context;
    if (path_of(approach) == MUSTER_PATH_DIRECT)
        dial(approach);
    else if (approach->signal == NULL)
        ask(approach);
}

bool approach_awaits_dial(const struct peer *peer)
{
    return peer->approach != NULL && path_of(peer->approach) == MUSTER_PATH_REVERSED;
}

void approach_hear_failure(struct peer *peer, const Muster__V1__PeerSignal *signal)
{
    struct approach *approach = peer->approach;
    if (approach == NULL || approach->index != signal->attempt || approach->handshake != NULL ||
        path_of(approach) == MUSTER_PATH_DIRECT)
        return;
    const bool breaks_promise = path_of(approach) == MUSTER_PATH_REVERSED &&
                                peer->mesh->node->inbound == MUSTER__V1__INBOUND__INBOUND_PROMISED;
    muster_error error;
    error_set(&error, MUSTER_UNAVAILABLE, "%s%s%s",
              path_of(approach) == MUSTER_PATH_RELAYED ? "on the other side, " : "",
              signal->message, breaks_promise ? "; that is its MUSTER_ADVERTISE" : "");
    error.os_errno = signal->has_timed_out ? ETIMEDOUT : 0;
    fail_attempt(approach, &error, breaks_promise);
}

/* An address that was advertised must work: going round it would hide the mistake. */
static void plan(struct approach *approach)
{
    const struct peer *peer = approach->peer;
    const muster_node *node = peer->mesh->node;
    if (peer->inbound == MUSTER__V1__INBOUND__INBOUND_PROMISED) {
        approach->attempts[approach->count++] =
            (struct attempt){MUSTER_PATH_DIRECT, LIMIT_CONNECT_MS};
        return;
    }
    if (peer->inbound == MUSTER__V1__INBOUND__INBOUND_NONE && !peer->is_local)
        error_set(&approach->failures[MUSTER_PATH_DIRECT], MUSTER_UNAVAILABLE,
                  "node %s only dials out", peer->node_id);
    if (node->inbound == MUSTER__V1__INBOUND__INBOUND_NONE)
        error_set(&approach->failures[MUSTER_PATH_REVERSED], MUSTER_UNAVAILABLE,
                  "node %s only dials out", node->id);
    const int32_t first = path_memory_recall(&node->paths, peer->fingerprint);
    for (int32_t i = 0; i < PATH_COUNT; i++) {
        const int32_t path = (first - 1 + i) % PATH_COUNT + 1;
        const bool is_hasty =
            path == MUSTER_PATH_DIRECT || (path == MUSTER_PATH_REVERSED &&
                                           node->inbound != MUSTER__V1__INBOUND__INBOUND_PROMISED);
        if (approach->failures[path].status == MUSTER_OK)
            approach->attempts[approach->count++] =
                (struct attempt){path, is_hasty ? LIMIT_HASTY_CONNECT_MS : LIMIT_CONNECT_MS};
    }
}

void approach_start(struct peer *peer)
{
    struct approach *approach = peer->approach = calloc(1, sizeof *approach);
    if (approach != NULL)
        approach->timer = evtimer_new(control_loop(peer->mesh->node->control), on_timer, approach);
    if (approach == NULL || approach->timer == NULL) {
        muster_error error;
        error_no_memory(&error);
        approach_stop(peer);
        mesh_suspect(peer, &error);
        return;
    }
    approach->peer = peer;
    plan(approach);
    begin_attempt(approach);
}
