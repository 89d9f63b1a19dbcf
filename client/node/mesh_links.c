/* Opening a mesh's links on first use. */
#include "client/node/mesh_parts.h"

#include "client/node/connect_responder.h"
#include "client/node/connector.h"
#include "client/node/drain.h"
#include "client/node/peer_port.h"
#include "client/node/session.h"
#include "common/base/descriptor.h"

struct link_params peer_link_params(const struct peer *peer, int32_t path)
{
    const struct mesh *mesh = peer->mesh;
    return (struct link_params){
        .communicator_key = mesh->communicator_key,
        .peer_fingerprint = peer->fingerprint,
        .own_rank = mesh->rank,
        .peer_rank = peer->rank,
        .is_for_messages = peer->lane != LANE_COLLECTIVES,
        .path = path,
        /* The relay is not trusted, whatever the network is. */
        .wants_plaintext =
            mesh->node->transport == MUSTER_TRANSPORT_PLAINTEXT && path != MUSTER_PATH_RELAYED,
        .may_share_memory = mesh->node->transport == MUSTER_TRANSPORT_AUTO && peer->is_local,
    };
}

bool peer_is_ours_to_dial(const struct peer *peer)
{
    return peer->lane == LANE_COLLECTIVES ? peer->mesh->rank < peer->rank
                                          : peer->lane == LANE_OUTGOING;
}

Muster__V1__PeerSignal peer_signal(const struct peer *peer, Muster__V1__SignalType type)
{
    Muster__V1__PeerSignal signal = MUSTER__V1__PEER_SIGNAL__INIT;
    signal.type = type;
    signal.communicator_id = peer->mesh->communicator_id;
    signal.from_rank = peer->mesh->rank;
    signal.to_rank = peer->rank;
    signal.is_for_messages = peer->lane != LANE_COLLECTIVES;
    return signal;
}

muster_status peer_dial(const struct peer *peer, int32_t path, int64_t connect_ms,
                        const struct handshake_callbacks *callbacks, struct handshake **out,
                        muster_error *error)
{
    const muster_node *node = peer->mesh->node;
    struct link_params params = peer_link_params(peer, path);
    params.connect_ms = connect_ms;
    struct address address;
    if (address_parse(peer->address, ADDRESS_DIAL, &address, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "connect to \"%s\"", peer->address);
    *out =
        handshake_dial(control_loop(node->control), node->peer_tls, &address, &params, callbacks);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

muster_status mesh_dial_relay(const struct mesh *mesh, const Muster__V1__RelayTicket *ticket,
                              dialer_done *done, void *context, struct relay_dial **out,
                              muster_error *error)
{
    const muster_node *node = mesh->node;
    struct address address;
    const muster_status status =
        relay_dial_locate(ticket != NULL ? ticket->address : "",
                          settings_text(&node->settings, SETTING_SCHEDULER), &address, error);
    if (status != MUSTER_OK)
        return status;
    *out = relay_dial_new(control_loop(node->control), &address, ticket, done, context);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

void peer_take_link(struct peer *peer, struct link *link)
{
    connector_succeed(peer);
    connect_responder_stop(peer);
    if (peer->link != NULL) {
        link_free(link);
        return;
    }
    muster_node *node = peer->mesh->node;
    if (!node->is_hard_to_reach &&
        (link->path == MUSTER_PATH_RELAYED ||
         (link->path == MUSTER_PATH_REVERSED && !peer_is_ours_to_dial(peer)))) {
        node->is_hard_to_reach = true;
        session_heartbeat_now(node->session);
    }
    peer->carrier = link->carrier;
    peer->path = link->path;
    peer->link = link;
    descriptor_wakeup_signal(
        peer->mesh
            ->wakeups[peer->lane == LANE_COLLECTIVES ? TRAFFIC_COLLECTIVES : TRAFFIC_MESSAGES]);
}

static void start_dialling(void *context)
{
    struct peer *peer = context;
    if (!peer->mesh->has_failed)
        connector_start(peer);
}

struct link *mesh_link(struct peer *peer)
{
    const struct mesh *mesh = peer->mesh;
    struct link *link = atomic_load_explicit(&peer->link, memory_order_acquire);
    if (link == NULL && !peer->is_wanted) {
        peer->is_wanted = true;
        if (peer_is_ours_to_dial(peer))
            control_run(mesh->node->control, start_dialling, peer);
    }
    return link;
}

void mesh_stop_linking(struct mesh *mesh)
{
    peer_port_drop_mesh(mesh->node->port, mesh);
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++) {
        connector_stop(&mesh->peers[i]);
        connect_responder_stop(&mesh->peers[i]);
    }
}

void mesh_drain(struct mesh *mesh)
{
    for (int32_t i = 0; !mesh->has_failed && i < LANE_COUNT * mesh->size; i++) {
        if (mesh->peers[i].link != NULL)
            drain_start(mesh->node, mesh->peers[i].link);
    }
}

void mesh_drop_links(struct mesh *mesh)
{
    mesh_drain(mesh);
    mesh_stop_linking(mesh);
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++)
        link_free(atomic_exchange(&mesh->peers[i].link, NULL));
}

/* The other lanes may be in another thread's hands. */
static void drop_collective_links(void *context)
{
    struct mesh *mesh = context;
    for (int32_t rank = 0; rank < mesh->size; rank++)
        link_free(atomic_exchange(&mesh->peers[rank].link, NULL));
}

void mesh_close_links(struct mesh *mesh)
{
    if (mesh->node->control != NULL)
        control_run(mesh->node->control, drop_collective_links, mesh);
}
