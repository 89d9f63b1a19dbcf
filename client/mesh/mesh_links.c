#include "client/mesh/mesh_links.h"

#include "client/link/link.h"
#include "client/mesh/connect_responder.h"
#include "client/mesh/connector.h"
#include "client/mesh/drain.h"
#include "client/mesh/peer.h"
#include "client/mesh/peer_port.h"
#include "client/mesh/stripes.h"
#include "client/node/control.h"
#include "common/net/tcp_estimates.h"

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

/* The kernel knows only the way to the relay, which is taken for half of a relayed link. */
int64_t mesh_longest_round_trip_us(const struct mesh *mesh)
{
    int64_t longest_us = 0;
    for (int32_t rank = 0; rank < mesh->size; rank++) {
        const struct link *link = mesh->peers[rank].link;
        const int64_t own_us = link != NULL ? socket_least_round_trip_us(link->fd) : 0;
        longest_us = MAX(longest_us,
                         link != NULL && link->path == MUSTER_PATH_RELAYED ? 2 * own_us : own_us);
    }
    return longest_us;
}

void mesh_stop_linking(struct mesh *mesh)
{
    peer_port_drop_mesh(mesh->node->loop.port, mesh);
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++) {
        connector_stop(&mesh->peers[i]);
        connect_responder_stop(&mesh->peers[i]);
        stripes_stop(&mesh->peers[i]);
    }
}

void mesh_drain(struct mesh *mesh)
{
    for (int32_t i = 0; !mesh->has_failed && i < LANE_COUNT * mesh->size; i++) {
        int sockets[LIMIT_STRIPES];
        const struct link *link = mesh->peers[i].link;
        for (size_t left = link != NULL ? link_list_sockets(link, sockets) : 0; left > 0; left--)
            drain_start(mesh->node, sockets[left - 1]);
    }
}

void mesh_drop_links(struct mesh *mesh)
{
    mesh_drain(mesh);
    mesh_stop_linking(mesh);
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++)
        stripes_free_link(&mesh->peers[i]);
}

/* The lanes for messages stay open, because another thread may be using them. */
static void drop_collective_links(void *context)
{
    struct mesh *mesh = context;
    for (int32_t rank = 0; rank < mesh->size; rank++)
        stripes_free_link(&mesh->peers[rank]);
}

void mesh_close_links(struct mesh *mesh)
{
    if (mesh->node->control != NULL)
        control_run(mesh->node->control, drop_collective_links, mesh);
}
