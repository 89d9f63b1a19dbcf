#include "client/mesh/peer_port.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "client/link/handshake.h"
#include "client/link/link.h"
#include "client/mesh/connect_responder.h"
#include "client/mesh/connector.h"
#include "client/mesh/new_link.h"
#include "client/mesh/peer.h"
#include "client/mesh/stripes.h"
#include "client/node/control.h"
#include "client/node/group_observer.h"
#include "common/base/descriptor.h"
#include "common/base/list.h"
#include "common/net/listener.h"

struct peer_port {
    muster_node *node;
    struct listener *listener;
    struct list unauthenticated; /* Handshakes that have not been admitted yet, oldest first. */
    struct list admitted;
};

struct incoming {
    struct peer_port *port;
    struct list_entry entry;
    struct handshake *handshake;
    bool is_relayed;
    struct peer *peer; /* This is NULL until it is admitted. */
    uint32_t stripe;   /* As in its hello, once it is admitted. */
};

static void incoming_free(struct incoming *incoming)
{
    if (incoming->peer != NULL && incoming->stripe == 0)
        incoming->peer->admitted_handshakes--;
    list_remove(&incoming->entry);
    handshake_free(incoming->handshake);
    free(incoming);
}

static struct mesh *find_mesh(const muster_node *node, const char *key, int32_t rank)
{
    const size_t size = strlen(key);
    LIST_EACH (struct group_observer, observer, &node->loop.observers, in_node) {
        struct mesh *mesh = mesh_of_observer(observer);
        if (!mesh->has_failed && mesh->rank == rank && strlen(mesh->communicator_key) == size &&
            CRYPTO_memcmp(mesh->communicator_key, key, size) == 0)
            return mesh;
    }
    return NULL;
}

static struct link_params params_for(const struct incoming *incoming, const struct peer *peer,
                                     const struct hello_info *hello_info)
{
    struct link_params params =
        peer_link_params(peer, incoming->is_relayed      ? MUSTER_PATH_RELAYED
                               : hello_info->is_reversed ? MUSTER_PATH_REVERSED
                                                         : MUSTER_PATH_DIRECT);
    params.stripe = hello_info->stripe;
    params.may_share_memory &= hello_info->stripe == 0;
    return params;
}

static void admit(struct incoming *incoming, struct peer *peer, const struct link_params *params)
{
    if (!handshake_admit(incoming->handshake, params))
        return;
    incoming->peer = peer;
    incoming->stripe = params->stripe;
    if (params->stripe == 0)
        peer->admitted_handshakes++;
    else
        stripes_reserve(peer, params->stripe);
    list_append(&incoming->port->admitted, &incoming->entry, incoming);
}

/* A stripe must take the path of its link, so that it is as well protected. Its hello may overtake
 * the end of the link's own handshake, and then stays parked. */
static void take_stripe_hello(struct incoming *incoming, struct peer *peer,
                              const struct hello_info *hello_info)
{
    const struct link_params params = params_for(incoming, peer, hello_info);
    if (peer->link == NULL)
        return;
    if (params.path == peer->path && stripes_has_room(peer, params.stripe))
        admit(incoming, peer, &params);
    else
        handshake_refuse(incoming->handshake, "there is no room for that stripe");
}

static void on_hello(void *context, const struct hello_info *hello_info)
{
    struct incoming *incoming = context;
    struct mesh *mesh =
        find_mesh(incoming->port->node, hello_info->communicator_key, hello_info->to_rank);
    if (mesh == NULL)
        return;
    const bool is_member = hello_info->from_rank >= 0 && hello_info->from_rank < mesh->size &&
                           hello_info->from_rank != mesh->rank;
    const enum lane lane = !hello_info->is_for_messages ? LANE_COLLECTIVES
                           : hello_info->is_reversed    ? LANE_OUTGOING
                                                        : LANE_INCOMING;
    struct peer *peer = is_member ? mesh_peer(mesh, lane, (uint32_t)hello_info->from_rank) : NULL;
    if (peer != NULL && hello_info->stripe != 0) {
        take_stripe_hello(incoming, peer, hello_info);
        return;
    }
    if (peer != NULL &&
        (!peer->is_known || (hello_info->is_reversed && peer->admitted_handshakes > 0)))
        return;
    if (peer == NULL || peer->link != NULL ||
        (peer_is_ours_to_dial(peer) && !(hello_info->is_reversed && connector_awaits_dial(peer)))) {
        handshake_refuse(incoming->handshake, "no such link is expected");
        return;
    }
    const struct link_params params = params_for(incoming, peer, hello_info);
    admit(incoming, peer, &params);
}

static void on_done(void *context, enum handshake_outcome outcome, struct link *link,
                    const muster_error *error UNUSED)
{
    struct incoming *incoming = context;
    struct peer_port *port = incoming->port;
    const bool is_new_link = outcome == HANDSHAKE_LINKED && incoming->stripe == 0;
    if (is_new_link) {
        connector_succeed(incoming->peer);
        connect_responder_stop(incoming->peer);
        peer_take_link(incoming->peer, link);
    } else if (incoming->stripe != 0) {
        stripes_end_handshake(incoming->peer, incoming->stripe, link);
    }
    incoming_free(incoming);
    if (is_new_link)
        peer_port_admit_parked(port);
}

static void take(struct peer_port *port, int fd, bool is_relayed)
{
    /* The oldest connection is dropped, so that idle ones cannot lock members out. */
    if (port->unauthenticated.count == LIMIT_PEER_HANDSHAKES)
        incoming_free(list_first(&port->unauthenticated));
    struct incoming *incoming = calloc(1, sizeof *incoming);
    if (incoming == NULL) {
        descriptor_close(fd);
        return;
    }
    incoming->port = port;
    incoming->is_relayed = is_relayed;
    list_append(&port->unauthenticated, &incoming->entry, incoming);
    incoming->handshake =
        handshake_accept(control_loop(port->node->control), port->node->peer_tls, fd,
                         &(struct handshake_callbacks){on_hello, on_done, incoming});
    if (incoming->handshake == NULL)
        incoming_free(incoming);
}

static void on_accepted(void *port, int fd)
{
    take(port, fd, false);
}

void peer_port_take_relayed(struct peer_port *port, int fd)
{
    if (port != NULL)
        take(port, fd, true);
    else
        descriptor_close(fd);
}

struct peer_port *peer_port_new(muster_node *node, int listener)
{
    struct peer_port *port = calloc(1, sizeof *port);
    if (port == NULL) {
        descriptor_close(listener);
        return NULL;
    }
    port->node = node;
    port->listener =
        listener_new(control_loop(node->control), listener, LISTENER_FEW, NULL, on_accepted, port);
    if (port->listener != NULL)
        return port;
    free(port);
    return NULL;
}

void peer_port_free(struct peer_port *port)
{
    if (port == NULL)
        return;
    listener_free(port->listener);
    struct incoming *incoming;
    while ((incoming = list_first(&port->unauthenticated)) != NULL ||
           (incoming = list_first(&port->admitted)) != NULL)
        incoming_free(incoming);
    free(port);
}

void peer_port_admit_parked(struct peer_port *port)
{
    if (port == NULL)
        return;
    LIST_EACH (struct incoming, incoming, &port->unauthenticated, entry) {
        const struct hello_info *hello_info = handshake_parked_hello(incoming->handshake);
        if (hello_info != NULL)
            on_hello(incoming, hello_info);
    }
}

void peer_port_drop_mesh(struct peer_port *port, const struct mesh *mesh)
{
    if (port == NULL)
        return;
    LIST_EACH (struct incoming, incoming, &port->admitted, entry) {
        if (incoming->peer->mesh == mesh)
            incoming_free(incoming);
    }
}
