/* Opening a mesh's links on first use. */
#include "client/node/mesh_parts.h"

#include "client/node/drain.h"
#include "client/node/port.h"
#include "common/base/descriptor.h"

struct link_terms peer_terms(const struct peer *peer)
{
    const struct mesh *mesh = peer->mesh;
    return (struct link_terms){
        .communicator_key = mesh->communicator_key,
        .peer_fingerprint = peer->fingerprint,
        .own_rank = mesh->rank,
        .peer_rank = peer->rank,
        .is_for_messages = peer->lane != LANE_COLLECTIVES,
        .wants_plaintext = mesh->node->transport == MUSTER_TRANSPORT_PLAINTEXT,
        .may_share_memory = mesh->node->transport == MUSTER_TRANSPORT_AUTO && peer->is_local,
    };
}

void peer_take_link(struct peer *peer, struct link *link)
{
    if (peer->link != NULL) {
        link_free(link);
        return;
    }
    peer->link = link;
    descriptor_bell_ring(
        peer->mesh->bells[peer->lane == LANE_COLLECTIVES ? TRAFFIC_COLLECTIVES : TRAFFIC_MESSAGES]);
}

static void give_up(struct peer *peer, const muster_error *error)
{
    muster_error why = *error;
    error_prepend(&why, "connect to %s", peer->address);
    mesh_suspect(peer, &why);
}

static void on_dial_done(void *context, enum handshake_outcome outcome, struct link *link,
                         const muster_error *error)
{
    struct peer *peer = context;
    handshake_free(peer->dial);
    peer->dial = NULL;
    if (outcome == HANDSHAKE_LINKED)
        peer_take_link(peer, link);
    else if (outcome == HANDSHAKE_LATER ||
             (outcome == HANDSHAKE_DROPPED && ++peer->dropped_dials < LIMIT_DIAL_ATTEMPTS))
        loop_after(peer->redial, backoff_next_ms(&peer->backoff));
    else
        give_up(peer, error);
}

static void on_redial(int fd UNUSED, short events UNUSED, void *context)
{
    struct peer *peer = context;
    const muster_node *node = peer->mesh->node;
    const struct link_terms terms = peer_terms(peer);
    struct address address;
    muster_error error;
    if (address_parse(peer->address, ADDRESS_DIAL, &address, &error) == MUSTER_OK) {
        error_no_memory(&error);
        peer->dial =
            handshake_dial(control_loop(node->control), node->peer_tls, &address, &terms,
                           &(struct handshake_callbacks){.done = on_dial_done, .context = peer});
    }
    if (peer->dial == NULL)
        give_up(peer, &error);
}

static void start_dialling(void *context)
{
    struct peer *peer = context;
    if (peer->mesh->has_failed)
        return;
    muster_error error;
    error_no_memory(&error);
    peer->redial = evtimer_new(control_loop(peer->mesh->node->control), on_redial, peer);
    if (peer->redial != NULL)
        loop_soon(peer->redial);
    else
        give_up(peer, &error);
}

struct link *mesh_link(struct peer *peer)
{
    const struct mesh *mesh = peer->mesh;
    struct link *link = atomic_load_explicit(&peer->link, memory_order_acquire);
    if (link == NULL && !peer->is_wanted) {
        peer->is_wanted = true;
        if (peer->lane == LANE_COLLECTIVES ? mesh->rank < peer->rank : peer->lane == LANE_OUTGOING)
            control_run(mesh->node->control, start_dialling, peer);
    }
    return link;
}

void mesh_stop_linking(struct mesh *mesh)
{
    port_forget(mesh->node->port, mesh);
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++) {
        struct peer *peer = &mesh->peers[i];
        handshake_free(peer->dial);
        loop_event_free(peer->redial);
        peer->dial = NULL;
        peer->redial = NULL;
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
