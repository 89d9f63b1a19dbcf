#include "client/mesh/link_failure.h"

#include "client/link/link.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/loop.h"
#include "common/net/socket.h"

void mesh_suspect_link(struct peer *peer, const muster_error *why)
{
    struct mesh *mesh = peer->mesh;
    peer->is_broken = true;
    if (mesh->has_failed || mesh->report_rpc != NULL || mesh->cause_deadline_ms != 0)
        return;
    error_blame(&mesh->failure_report, MUSTER_ABORTED, MUSTER_REASON_LINK_FAILED, peer->rank,
                "the link from rank %d (node %s) to rank %d (node %s) failed: %s%s", mesh->rank,
                mesh->node->id, peer->rank, peer->node_id, why->message,
                peer->path == MUSTER_PATH_RELAYED ? "; it ran through the scheduler's relay" : "");
    mesh->failure_report.os_errno = why->os_errno;
    mesh->cause_deadline_ms = clock_now_ms() + LIMIT_VERDICT_MS;
    loop_soon(mesh->cause_timer);
}

/* Has the kernel probe the link's connections often, and gives the longest time for which one of
 * them has not been answered. */
static int64_t probe(const struct link *link)
{
    int sockets[LIMIT_STRIPES];
    int64_t longest_ms = 0;
    for (size_t left = link_list_sockets(link, sockets); left > 0; left--) {
        socket_probe_often(sockets[left - 1]);
        const int64_t unanswered_ms = socket_unanswered_ms(sockets[left - 1]);
        longest_ms = MAX(longest_ms, unanswered_ms);
    }
    return longest_ms;
}

void mesh_check_paths(struct mesh *mesh)
{
    const int64_t limit_ms = MAX(mesh->node->node_timeout_ms, LIMIT_LINK_SILENCE_MS);
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++) {
        const struct waiting_call *call = &mesh->calls[traffic];
        for (size_t i = 0; mesh->is_waiting[traffic] && i < call->peer_count; i++) {
            struct peer *peer = mesh_peer(mesh, call->lanes[i], (uint32_t)call->peers[i]);
            const struct link *link = peer->link;
            if (link == NULL)
                continue;
            /* Silence from before the call does not count, since nothing was asked of the link
             * then. */
            const int64_t unanswered_ms = probe(link);
            const int64_t waited_ms = clock_now_ms() - call->started_ms;
            const int64_t silent_ms = MIN(unanswered_ms, waited_ms);
            if (silent_ms < limit_ms)
                continue;
            muster_error why;
            error_set(&why, MUSTER_UNAVAILABLE, "no packet has got through for %s",
                      text_duration(silent_ms).text);
            mesh_suspect_link(peer, &why);
        }
    }
}
