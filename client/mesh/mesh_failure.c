#include "client/mesh/mesh_failure.h"

#include <string.h>
#include <sys/socket.h>

#include "client/link/link.h"
#include "client/mesh/link_failure.h"
#include "client/mesh/mesh_links.h"
#include "client/node/control.h"
#include "client/node/retry_queue.h"
#include "client/node/session.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/net/backoff.h"
#include "common/net/loop.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"

static void wake_all(const struct mesh *mesh)
{
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++)
        descriptor_wakeup_signal(mesh->wakeups[traffic]);
}

void mesh_fail(struct mesh *mesh, const muster_error *error)
{
    if (mesh->has_failed)
        return;
    mesh->failure = *error;
    if (error->rank >= mesh->size)
        mesh->failure.rank = -1;
    /* A node that is cut off from the scheduler hears of its own loss from its peers. */
    if (error->reason == MUSTER_REASON_PEER_LOST && error->rank == mesh->rank) {
        mesh->failure.reason = MUSTER_REASON_EVICTED;
        error_prepend(&mesh->failure, "this node was evicted");
    }
    mesh->has_failed = true;
    rpc_request_cancel(mesh->report_rpc);
    mesh->report_rpc = NULL;
    event_del(mesh->cause_timer);
    mesh_stop_linking(mesh);
    wake_all(mesh);
    control_raise(mesh->node->control, &mesh->has_failed);
}

void mesh_follow_node_failure(struct mesh *mesh)
{
    const muster_node *node = mesh->node;
    if (!node->shared.has_failed || !node->shared.failure_ends_meshes)
        return;
    /* The node's failure names a rank of the job, so find that node's rank in this group. */
    muster_error error = node->shared.failure;
    error.rank = mesh->size - 1;
    while (error.rank >= 0 &&
           strcmp(mesh->peers[error.rank].node_id, node->shared.failure_node_id) != 0)
        error.rank--;
    if (error.rank >= 0 && error.rank != node->shared.failure.rank)
        error_append(&error, "; it is rank %d of this group", error.rank);
    mesh_fail(mesh, &error);
}

void mesh_shut_down(struct mesh *mesh, const char *why)
{
    muster_error error;
    error_set(&error, MUSTER_FAILED_PRECONDITION, "%s", why);
    mesh_drain(mesh);
    mesh_fail(mesh, &error);
    /* Only the descriptors are touched, because the communicator's threads may be using the
     * links. */
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++) {
        const struct link *link = mesh->peers[i].link;
        int sockets[LIMIT_STRIPES];
        for (size_t left = link != NULL ? link_list_sockets(link, sockets) : 0; left > 0; left--)
            shutdown(sockets[left - 1], SHUT_WR);
    }
}

static void on_first_cause(void *context, const ProtobufCMessage *message)
{
    struct mesh *mesh = context;
    const Muster__V1__Cause *cause = ((const Muster__V1__AbortResponse *)message)->first_cause;
    error_of_cause(&mesh->failure_report, cause);
}

static Muster__V1__AbortRequest make_abort_request(struct mesh *mesh)
{
    const muster_error *error = &mesh->failure_report;
    Muster__V1__AbortRequest request = MUSTER__V1__ABORT_REQUEST__INIT;
    request.lease = mesh->node->lease;
    request.communicator_id = mesh->communicator_id;
    request.device = mesh->device;
    request.message = mesh->failure_report.message;
    request.code = error->status;
    request.reason = error->reason;
    request.rank = error->rank;
    if (error->rank >= 0)
        request.blamed_rank_case = MUSTER__V1__ABORT_REQUEST__BLAMED_RANK_RANK;
    return request;
}

/* If the scheduler did not answer, the report is sent again later. A member that has no link to
 * this one can hear of the failure only from the scheduler. */
static void on_report_done(void *context, const muster_error *error)
{
    struct mesh *mesh = context;
    mesh->report_rpc = NULL;
    if (error != NULL && error->reason == MUSTER_REASON_NONE) {
        const Muster__V1__AbortRequest request = make_abort_request(mesh);
        retry_queue_send(mesh->node->loop.retries, &method_abort, &request.base);
    }
    mesh_fail(mesh, &mesh->failure_report);
}

/* Sends the cause to the scheduler. The mesh fails when the answer comes, or after
 * LIMIT_REPORT_MS. */
static void send_failure_report(struct mesh *mesh, const muster_error *error)
{
    if (mesh->has_failed || mesh->report_rpc != NULL)
        return;
    mesh->failure_report = *error;
    const Muster__V1__AbortRequest request = make_abort_request(mesh);
    const struct rpc_request_options options = {.deadline_ms = clock_now_ms() + LIMIT_REPORT_MS,
                                                .received = on_first_cause,
                                                .done = on_report_done,
                                                .context = mesh};
    mesh->report_rpc =
        rpc_request_start(mesh->node->loop.channel, &method_abort, &request.base, &options);
    if (mesh->report_rpc == NULL)
        mesh_fail(mesh, &mesh->failure_report);
}

void mesh_on_cause_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct mesh *mesh = context;
    const int64_t now_ms = clock_now_ms();
    /* A node that has failed, as when the scheduler has lost the job, will get no verdict. */
    if (now_ms >= mesh->cause_deadline_ms || mesh->node->shared.has_failed) {
        const muster_error failure_report = mesh->failure_report;
        send_failure_report(mesh, &failure_report);
        return;
    }
    const int64_t again_ms = now_ms + backoff_next_ms(&mesh->cause_backoff);
    session_heartbeat_now(mesh->node->loop.session);
    loop_at(mesh->cause_timer, MIN(again_ms, mesh->cause_deadline_ms));
}

void mesh_note_departure(struct mesh *mesh, const muster_error *error)
{
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++) {
        const struct waiting_call *call = &mesh->calls[traffic];
        for (size_t i = 0; mesh->is_waiting[traffic] && i < call->peer_count; i++) {
            /* An open link may already hold all that the call needs. If it does not, reading will
             * reach its end and report that. */
            struct peer *peer = mesh_peer(mesh, call->lanes[i], (uint32_t)call->peers[i]);
            if (peer->rank != error->rank ||
                !(peer->is_broken || (peer->link == NULL && peer->admitted_handshakes == 0)))
                continue;
            if (call->needs_only_one)
                peer->has_gone = true;
            else
                send_failure_report(mesh, error);
        }
    }
}

struct failure_task {
    struct mesh *mesh;
    enum failure_origin origin;
    struct peer *peer;
    const muster_error *error;
};

static void take_failure_report(void *context)
{
    const struct failure_task *failure_task = context;
    struct mesh *mesh = failure_task->mesh;
    if (failure_task->origin == FAILURE_FROM_PEER)
        mesh_fail(mesh, failure_task->error);
    else if (failure_task->origin == FAILURE_FOUND_HERE)
        send_failure_report(mesh, failure_task->error);
    else
        mesh_suspect_link(failure_task->peer, failure_task->error);
}

void mesh_report_failure(struct mesh *mesh, enum failure_origin origin, struct peer *peer,
                         const muster_error *error)
{
    const bool is_first = !atomic_exchange(&mesh->has_failure_report, true);
    if (mesh->node->control != NULL) {
        control_run(
            mesh->node->control, take_failure_report,
            &(struct failure_task){.mesh = mesh, .origin = origin, .peer = peer, .error = error});
    } else if (is_first) {
        mesh->failure = *error;
        mesh->has_failed = true;
        wake_all(mesh);
    }
}

void mesh_await_reported_failure(struct mesh *mesh)
{
    struct control *control = mesh->node->control;
    while (mesh->has_failure_report && !mesh->has_failed && control != NULL)
        control_await(control, &mesh->has_failed, &mesh->has_failed,
                      clock_now_ms() + LIMIT_REPORT_MS);
}
