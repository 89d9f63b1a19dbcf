#include "client/mesh/mesh_observer.h"

#include "client/mesh/connect_responder.h"
#include "client/mesh/connector.h"
#include "client/mesh/link_failure.h"
#include "client/mesh/mesh_calls.h"
#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_leave.h"
#include "client/mesh/peer.h"
#include "client/mesh/peer_port.h"
#include "client/mesh/stripes.h"
#include "client/node/group_observer.h"
#include "common/base/list.h"

static void on_node_failure(struct group_observer *observer)
{
    mesh_follow_node_failure(mesh_of_observer(observer));
}

static void on_verdict(struct group_observer *observer, const muster_error *error,
                       bool is_departure)
{
    if (is_departure)
        mesh_note_departure(mesh_of_observer(observer), error);
    else
        mesh_fail(mesh_of_observer(observer), error);
}

static void on_resize_due(struct group_observer *observer)
{
    mesh_of_observer(observer)->is_resize_due = true;
}

static bool on_question(struct group_observer *observer, const Muster__V1__Call *question)
{
    struct mesh *mesh = mesh_of_observer(observer);
    return mesh->device == question->device && question->sequence != 0 &&
           mesh->recall(mesh->lookup_context, question->sequence, &mesh->recalled);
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
    else if (is_request && peer->is_known && signal->stripe != 0)
        stripes_answer_signal(peer, signal, peer_port_take_relayed);
    else if (is_request && peer->is_known && peer->link == NULL && !peer_is_ours_to_dial(peer))
        connect_responder_start(peer, signal, peer_port_take_relayed);
}

static void on_signal(struct group_observer *observer, const Muster__V1__PeerSignal *signal)
{
    struct mesh *mesh = mesh_of_observer(observer);
    if (!mesh->has_failed && mesh->rank == signal->to_rank && signal->from_rank >= 0 &&
        signal->from_rank < mesh->size && signal->from_rank != mesh->rank)
        take_signal(mesh, signal);
}

static void on_tick(struct group_observer *observer)
{
    mesh_check_paths(mesh_of_observer(observer));
}

static void add_call(struct heartbeat_calls *list, const struct mesh *mesh,
                     struct waiting_call *call)
{
    if (list->count == LIMIT_NODE_CALLS)
        return;
    list->pointers[list->count] = &list->items[list->count];
    mesh_describe_call(mesh, call, list->pointers[list->count++]);
}

static void on_heartbeat(struct group_observer *observer, struct heartbeat_calls *waiting,
                         struct heartbeat_calls *recalled)
{
    struct mesh *mesh = mesh_of_observer(observer);
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++) {
        if (mesh->is_waiting[traffic])
            add_call(waiting, mesh, &mesh->calls[traffic]);
    }
    if (mesh->recalled.sequence != 0)
        add_call(recalled, mesh, &mesh->recalled);
    mesh->recalled.sequence = 0;
}

static void on_finish(struct group_observer *observer)
{
    mesh_send_leave(mesh_of_observer(observer));
}

static void on_shut_down(struct group_observer *observer, const char *why)
{
    mesh_shut_down(mesh_of_observer(observer), why);
}

void mesh_observe_node(struct mesh *mesh)
{
    static const struct group_observer_ops ops = {
        .on_node_failure = on_node_failure,
        .on_verdict = on_verdict,
        .on_resize_due = on_resize_due,
        .on_question = on_question,
        .on_signal = on_signal,
        .on_tick = on_tick,
        .on_heartbeat = on_heartbeat,
        .on_finish = on_finish,
        .on_shut_down = on_shut_down,
    };
    mesh->observer = (struct group_observer){.communicator_id = mesh->communicator_id, .ops = &ops};
    list_append(&mesh->node->loop.observers, &mesh->observer.in_node, &mesh->observer);
}
