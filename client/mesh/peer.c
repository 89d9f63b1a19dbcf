#include "client/mesh/peer.h"

#include "client/node/control.h"
#include "common/base/descriptor.h"
#include "common/config/settings.h"
#include "common/net/address.h"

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
        .stripe_limit = (uint32_t)settings_number(&mesh->node->settings, SETTING_STRIPES),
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

muster_status peer_dial(const struct peer *peer, const struct link_params *params,
                        const struct handshake_callbacks *callbacks, struct handshake **out,
                        muster_error *error)
{
    const muster_node *node = peer->mesh->node;
    struct address address;
    if (address_parse(peer->address, ADDRESS_DIAL, &address, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "connect to \"%s\"", peer->address);
    *out = handshake_dial(control_loop(node->control), node->peer_tls, &address, params, callbacks);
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

void peer_wake_user(const struct peer *peer)
{
    descriptor_wakeup_signal(mesh_wakeup(peer->mesh, mesh_traffic_of_lane(peer->mesh, peer->lane)));
}
