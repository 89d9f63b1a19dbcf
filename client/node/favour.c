#include "client/node/favour.h"

#include <errno.h>
#include <stdlib.h>

#include "client/link/relay_visit.h"
#include "client/node/approach.h"
#include "client/node/mesh_parts.h"
#include "client/node/port.h"

/* While it has neither a handshake nor a visit, the signal's next repeat starts one. */
struct favour {
    struct peer *peer;
    uint32_t attempt;
    int drops;
    struct handshake *handshake;
    struct relay_visit *visit;
};

static void rest(struct favour *favour)
{
    handshake_free(favour->handshake);
    relay_visit_free(favour->visit);
    favour->handshake = NULL;
    favour->visit = NULL;
}

void favour_stop(struct peer *peer)
{
    if (peer->favour != NULL)
        rest(peer->favour);
    free(peer->favour);
    peer->favour = NULL;
}

static void report_failure(struct favour *favour, muster_error error)
{
    muster_node *node = favour->peer->mesh->node;
    Muster__V1__PeerSignal signal =
        peer_signal(favour->peer, MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_FAILED);
    signal.attempt = favour->attempt;
    signal.message = error.message;
    signal.has_timed_out = error.os_errno == ETIMEDOUT;
    Muster__V1__SignalPeerRequest request = MUSTER__V1__SIGNAL_PEER_REQUEST__INIT;
    request.lease = node->lease;
    request.signal = &signal;
    node_tell(node, &method_signal_peer, &request.base);
    rest(favour);
}

static void on_shaken(void *context, enum handshake_outcome outcome, struct link *link,
                      const muster_error *cause)
{
    struct favour *favour = context;
    if (outcome == HANDSHAKE_LINKED) {
        peer_take_link(favour->peer, link);
    } else if (outcome == HANDSHAKE_LATER ||
               (outcome == HANDSHAKE_DROPPED && cause->status != MUSTER_DEADLINE_EXCEEDED &&
                ++favour->drops < LIMIT_DIAL_ATTEMPTS)) {
        rest(favour);
    } else {
        muster_error error = *cause;
        error_prepend(&error, "connect back to %s", favour->peer->address);
        report_failure(favour, error);
    }
}

static void on_met(void *context, int fd, const muster_error *error)
{
    struct favour *favour = context;
    if (fd >= 0)
        port_take_relayed(favour->peer->mesh->node->port, fd);
    if (fd >= 0 || (error->status == MUSTER_UNAVAILABLE && ++favour->drops < LIMIT_DIAL_ATTEMPTS))
        rest(favour);
    else
        report_failure(favour, *error);
}

static void oblige(struct peer *peer, const Muster__V1__PeerSignal *signal)
{
    if (peer->favour != NULL && peer->favour->attempt < signal->attempt)
        favour_stop(peer);
    if (peer->favour == NULL && (peer->favour = malloc(sizeof *peer->favour)) != NULL)
        *peer->favour = (struct favour){peer, signal->attempt};
    struct favour *favour = peer->favour;
    if (favour == NULL || favour->attempt != signal->attempt || favour->handshake != NULL ||
        favour->visit != NULL)
        return;

    muster_error error;
    const muster_status status =
        signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY
            ? mesh_visit_relay(peer->mesh, signal->ticket, on_met, favour, &favour->visit, &error)
            : peer_dial(peer, MUSTER_PATH_REVERSED,
                        MIN(MAX(signal->timeout_ms, LIMIT_HASTY_CONNECT_MS), LIMIT_CONNECT_MS),
                        &(struct handshake_callbacks){.done = on_shaken, .context = favour},
                        &favour->handshake, &error);
    if (status != MUSTER_OK)
        report_failure(favour, error);
}

static void hear_in(struct mesh *mesh, const Muster__V1__PeerSignal *signal)
{
    const bool is_answer = signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_FAILED;
    const bool is_request = signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_DIAL_ME ||
                            signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY;
    const enum lane lane = !signal->is_for_messages ? LANE_COLLECTIVES
                           : is_answer              ? LANE_OUTGOING
                                                    : LANE_INCOMING;
    struct peer *peer = mesh_peer(mesh, lane, (uint32_t)signal->from_rank);
    if (is_answer)
        approach_hear_failure(peer, signal);
    else if (is_request && peer->is_known && peer->link == NULL && !peer_is_ours_to_dial(peer))
        oblige(peer, signal);
}

void favour_hear(muster_node *node, const Muster__V1__PeerSignal *signal)
{
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node) {
        if (signal != NULL && !mesh->has_failed &&
            mesh->communicator_id == signal->communicator_id && mesh->rank == signal->to_rank &&
            signal->from_rank >= 0 && signal->from_rank < mesh->size &&
            signal->from_rank != mesh->rank)
            hear_in(mesh, signal);
    }
}
