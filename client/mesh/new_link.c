#include "client/mesh/new_link.h"

#include "client/link/link.h"
#include "client/mesh/peer.h"
#include "client/mesh/stripes.h"
#include "client/node/session.h"

void peer_take_link(struct peer *peer, struct link *link)
{
    if (peer->link != NULL) {
        link_free(link);
        return;
    }
    muster_node *node = peer->mesh->node;
    if (!node->loop.is_hard_to_reach &&
        (link->path == MUSTER_PATH_RELAYED ||
         (link->path == MUSTER_PATH_REVERSED && !peer_is_ours_to_dial(peer)))) {
        node->loop.is_hard_to_reach = true;
        session_heartbeat_now(node->loop.session);
    }
    peer->carrier = link->carrier;
    peer->path = link->path;
    stripes_prepare(peer, link);
    peer->link = link;
    peer_wake_user(peer);
}
