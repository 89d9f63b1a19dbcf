#include "client/node/port.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "client/node/approach.h"
#include "client/node/mesh_parts.h"
#include "common/base/descriptor.h"
#include "common/net/listener.h"

struct port {
    muster_node *node;
    struct listener *listener;
    struct list strangers; /* Oldest first. */
    struct list admitted;
};

struct arrival {
    struct port *port;
    struct list_entry entry;
    struct handshake *handshake;
    bool is_relayed;
    struct peer *peer; /* Once admitted. */
};

static void arrival_free(struct arrival *arrival)
{
    if (arrival->peer != NULL)
        arrival->peer->arrivals--;
    list_remove(&arrival->entry);
    handshake_free(arrival->handshake);
    free(arrival);
}

static struct mesh *find_mesh(const muster_node *node, const char *key, int32_t rank)
{
    const size_t size = strlen(key);
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node) {
        if (!mesh->has_failed && mesh->rank == rank && strlen(mesh->communicator_key) == size &&
            CRYPTO_memcmp(mesh->communicator_key, key, size) == 0)
            return mesh;
    }
    return NULL;
}

static void on_greeted(void *context, const struct greeting *greeting)
{
    struct arrival *arrival = context;
    struct mesh *mesh =
        find_mesh(arrival->port->node, greeting->communicator_key, greeting->to_rank);
    if (mesh == NULL)
        return;
    const bool is_member = greeting->from_rank >= 0 && greeting->from_rank < mesh->size &&
                           greeting->from_rank != mesh->rank;
    const enum lane lane = !greeting->is_for_messages ? LANE_COLLECTIVES
                           : greeting->is_reversed    ? LANE_OUTGOING
                                                      : LANE_INCOMING;
    struct peer *peer = is_member ? mesh_peer(mesh, lane, (uint32_t)greeting->from_rank) : NULL;
    if (peer != NULL && (!peer->is_known || (greeting->is_reversed && peer->arrivals > 0)))
        return;
    if (peer == NULL || peer->link != NULL ||
        (peer_is_ours_to_dial(peer) && !(greeting->is_reversed && approach_awaits_dial(peer)))) {
        handshake_refuse(arrival->handshake, "no such link is expected");
        return;
    }
    const struct link_terms terms = peer_terms(peer, arrival->is_relayed     ? MUSTER_PATH_RELAYED
                                                     : greeting->is_reversed ? MUSTER_PATH_REVERSED
                                                                             : MUSTER_PATH_DIRECT);
    if (handshake_admit(arrival->handshake, &terms)) {
        arrival->peer = peer;
        peer->arrivals++;
        list_append(&arrival->port->admitted, &arrival->entry, arrival);
    }
}

static void on_done(void *context, enum handshake_outcome outcome, struct link *link,
                    const muster_error *error UNUSED)
{
    struct arrival *arrival = context;
    if (outcome == HANDSHAKE_LINKED)
        peer_take_link(arrival->peer, link);
    arrival_free(arrival);
}

static void take(struct port *port, int fd, bool is_relayed)
{
    /* The oldest makes way, so that idle connections cannot lock members out. */
    if (port->strangers.count == LIMIT_PEER_HANDSHAKES)
        arrival_free(list_first(&port->strangers));
    struct arrival *arrival = calloc(1, sizeof *arrival);
    if (arrival == NULL) {
        descriptor_close(fd);
        return;
    }
    arrival->port = port;
    arrival->is_relayed = is_relayed;
    list_append(&port->strangers, &arrival->entry, arrival);
    arrival->handshake =
        handshake_accept(control_loop(port->node->control), port->node->peer_tls, fd,
                         &(struct handshake_callbacks){on_greeted, on_done, arrival});
    if (arrival->handshake == NULL)
        arrival_free(arrival);
}

static void on_accepted(void *port, int fd)
{
    take(port, fd, false);
}

void port_take_relayed(struct port *port, int fd)
{
    if (port != NULL)
        take(port, fd, true);
    else
        descriptor_close(fd);
}

struct port *port_new(muster_node *node, int listener)
{
    struct port *port = calloc(1, sizeof *port);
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

void port_free(struct port *port)
{
    if (port == NULL)
        return;
    listener_free(port->listener);
    struct arrival *arrival;
    while ((arrival = list_first(&port->strangers)) != NULL ||
           (arrival = list_first(&port->admitted)) != NULL)
        arrival_free(arrival);
    free(port);
}

void port_review(struct port *port)
{
    if (port == NULL)
        return;
    LIST_EACH (struct arrival, arrival, &port->strangers, entry) {
        const struct greeting *greeting = handshake_unanswered(arrival->handshake);
        if (greeting != NULL)
            on_greeted(arrival, greeting);
    }
}

void port_forget(struct port *port, const struct mesh *mesh)
{
    if (port == NULL)
        return;
    LIST_EACH (struct arrival, arrival, &port->admitted, entry) {
        if (arrival->peer->mesh == mesh)
            arrival_free(arrival);
    }
}
