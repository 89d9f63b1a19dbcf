#include "client/node/connect_responder.h"

#include <errno.h>
#include <stdlib.h>

#include "client/link/relay_dial.h"
#include "client/node/connector.h"
#include "client/node/mesh_parts.h"
#include "client/node/peer_port.h"

/* While it has neither a handshake nor a visit, the signal's next repeat starts one. */
struct connect_responder {
    struct peer *peer;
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
        peer_take_link(responder->peer, link);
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
        peer_port_take_relayed(responder->peer->mesh->node->port, fd);
    if (fd >= 0 ||
        (error->status == MUSTER_UNAVAILABLE && ++responder->drops < LIMIT_DIAL_ATTEMPTS))
        stop_attempt(responder);
    else
        report_failure(responder, *error);
}

static void start_response(struct peer *peer, const Muster__V1__PeerSignal *signal)
{
    if (peer->responder != NULL && peer->responder->attempt < signal->attempt)
        connect_responder_stop(peer);
    if (peer->responder == NULL && (peer->responder = malloc(sizeof *peer->responder)) != NULL)
        *peer->responder = (struct connect_responder){peer, signal->attempt};
    struct connect_responder *responder = peer->responder;
    if (responder == NULL || responder->attempt != signal->attempt ||
        responder->handshake != NULL || responder->relay != NULL)
        return;

    muster_error error;
    const muster_status status =
        signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY
            ? mesh_dial_relay(peer->mesh, signal->ticket, on_relay_joined, responder,
                              &responder->relay, &error)
            : peer_dial(
                  peer, MUSTER_PATH_REVERSED,
                  MIN(MAX(signal->timeout_ms, LIMIT_HASTY_CONNECT_MS), LIMIT_CONNECT_MS),
                  &(struct handshake_callbacks){.done = on_handshake_done, .context = responder},
                  &responder->handshake, &error);
    if (status != MUSTER_OK)
        report_failure(responder, error);
}

static void take_signal(struct mesh *mesh, const Muster__V1__PeerSignal *signal)
{
    const bool is_answer = signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_FAILED;
    const bool is_request = signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_DIAL_ME ||
                            signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY;
    const enum lane lane = !signal->is_for_messages ? LANE_COLLECTIVES
                           : is_answer              ? LANE_OUTGOING
                                                    : LANE_INCOMING;
    struct peer *peer = mesh_peer(mesh, lane, (uint32_t)signal->from_rank);
    if (is_answer)
        connector_take_failure(peer, signal);
    else if (is_request && peer->is_known && peer->link == NULL && !peer_is_ours_to_dial(peer))
        start_response(peer, signal);
}

void connect_responder_take_signal(muster_node *node, const Muster__V1__PeerSignal *signal)
{
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node) {
        if (signal != NULL && !mesh->has_failed &&
            mesh->communicator_id == signal->communicator_id && mesh->rank == signal->to_rank &&
            signal->from_rank >= 0 && signal->from_rank < mesh->size &&
            signal->from_rank != mesh->rank)
            take_signal(mesh, signal);
    }
}
