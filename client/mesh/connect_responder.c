#include "client/mesh/connect_responder.h"

#include <errno.h>
#include <stdlib.h>

#include "client/link/handshake.h"
#include "client/link/link.h"
#include "client/link/relay_dial.h"
#include "client/mesh/new_link.h"
#include "client/mesh/peer.h"
#include "client/node/scheduler_call.h"

/* While a responder has neither a handshake nor a relay dial, the next repeat of the signal starts
 * one. */
struct connect_responder {
    struct peer *peer;
    relayed_socket_handler *take_relayed;
    uint32_t attempt;
    int drops;
    struct handshake *handshake;
    struct relay_dial *relay;
};

static void stop_attempt(struct connect_responder *responder)
{
    handshake_free(responder->handshake);
    relay_dial_free(responder->relay);
    responder->handshake = NULL;
    responder->relay = NULL;
}

void connect_responder_stop(struct peer *peer)
{
    if (peer->responder != NULL)
        stop_attempt(peer->responder);
    free(peer->responder);
    peer->responder = NULL;
}

static void report_failure(struct connect_responder *responder, muster_error error)
{
    muster_node *node = responder->peer->mesh->node;
    Muster__V1__PeerSignal signal =
        peer_signal(responder->peer, MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_FAILED);
    signal.attempt = responder->attempt;
    signal.message = error.message;
    signal.has_timed_out = error.os_errno == ETIMEDOUT;
    Muster__V1__SignalPeerRequest request = MUSTER__V1__SIGNAL_PEER_REQUEST__INIT;
    request.lease = node->lease;
    request.signal = &signal;
    node_send_once(node, &method_signal_peer, &request.base);
    stop_attempt(responder);
}

static void on_handshake_done(void *context, enum handshake_outcome outcome, struct link *link,
                              const muster_error *cause)
{
    struct connect_responder *responder = context;
    if (outcome == HANDSHAKE_LINKED) {
        struct peer *peer = responder->peer;
        connect_responder_stop(peer);
        peer_take_link(peer, link);
    } else if (outcome == HANDSHAKE_LATER ||
               (outcome == HANDSHAKE_DROPPED && cause->status != MUSTER_DEADLINE_EXCEEDED &&
                ++responder->drops < LIMIT_DIAL_ATTEMPTS)) {
        stop_attempt(responder);
    } else {
        muster_error error = *cause;
        error_prepend(&error, "connect back to %s", responder->peer->address);
        report_failure(responder, error);
    }
}

static void on_relay_joined(void *context, int fd, const muster_error *error)
{
    struct connect_responder *responder = context;
    if (fd >= 0)
        responder->take_relayed(responder->peer->mesh->node->loop.port, fd);
    if (fd >= 0 ||
        (error->status == MUSTER_UNAVAILABLE && ++responder->drops < LIMIT_DIAL_ATTEMPTS))
        stop_attempt(responder);
    else
        report_failure(responder, *error);
}

void connect_responder_start(struct peer *peer, const Muster__V1__PeerSignal *signal,
                             relayed_socket_handler *take_relayed)
{
    if (peer->responder != NULL && peer->responder->attempt < signal->attempt)
        connect_responder_stop(peer);
    if (peer->responder == NULL && (peer->responder = malloc(sizeof *peer->responder)) != NULL)
        *peer->responder = (struct connect_responder){
            .peer = peer, .take_relayed = take_relayed, .attempt = signal->attempt};
    struct connect_responder *responder = peer->responder;
    if (responder == NULL || responder->attempt != signal->attempt ||
        responder->handshake != NULL || responder->relay != NULL)
        return;

    struct link_params params = peer_link_params(peer, MUSTER_PATH_REVERSED);
    params.connect_ms = MIN(MAX(signal->timeout_ms, LIMIT_SHORT_CONNECT_MS), LIMIT_CONNECT_MS);
    muster_error error;
    const muster_status status =
        signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY
            ? mesh_dial_relay(peer->mesh, signal->ticket, on_relay_joined, responder,
                              &responder->relay, &error)
            : peer_dial(
                  peer, &params,
                  &(struct handshake_callbacks){.done = on_handshake_done, .context = responder},
                  &responder->handshake, &error);
    if (status != MUSTER_OK)
        report_failure(responder, error);
}
