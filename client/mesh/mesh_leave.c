#include "client/mesh/mesh_leave.h"

#include <stdlib.h>

#include "client/mesh/mesh_calls.h"
#include "client/mesh/mesh_links.h"
#include "client/node/control.h"
#include "client/node/node.h"
#include "client/node/retry_queue.h"
#include "common/base/arena.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/list.h"
#include "common/net/loop.h"
#include "common/rpc/channel.h"

struct leaving {
    struct mesh *mesh;
    Muster__V1__LeaveGroupRequest request;
    struct waiting_call last;
    Muster__V1__Call last_message;
    struct rpc_request *pending;
    bool is_heard;
    atomic_bool is_over;
};

static void leaving_init(struct leaving *leaving, struct mesh *mesh)
{
    *leaving = (struct leaving){.mesh = mesh, .request = MUSTER__V1__LEAVE_GROUP_REQUEST__INIT};
    leaving->request.lease = mesh->node->lease;
    leaving->request.key = mesh->key;
    leaving->request.request_id = mesh->request_id;
    leaving->request.device = mesh->device;
    if (mesh->cause_timer == NULL || mesh->has_shown_failure)
        return;
    mesh->recall(mesh->lookup_context, 0, &leaving->last);
    mesh_describe_call(mesh, &leaving->last, &leaving->last_message);
    leaving->request.last_call = &leaving->last_message;
}

void mesh_send_leave(struct mesh *mesh)
{
    struct leaving leaving;
    leaving_init(&leaving, mesh);
    retry_queue_send(mesh->node->loop.retries, &method_leave_group, &leaving.request.base);
    mesh->has_left = true;
}

static void on_left(void *context, const muster_error *error)
{
    struct leaving *leaving = context;
    leaving->pending = NULL;
    leaving->is_heard = error == NULL;
    control_raise(leaving->mesh->node->control, &leaving->is_over);
}

/* This also runs after forming has failed, because the group may have formed on the scheduler just
 * as this member stopped waiting. */
static void detach(void *context)
{
    struct leaving *leaving = context;
    struct mesh *mesh = leaving->mesh;
    muster_node *node = mesh->node;
    const struct rpc_request_options options = {
        .deadline_ms = DEADLINE_NEVER, .done = on_left, .context = leaving};
    leaving->is_heard = node->loop.channel == NULL || mesh->has_left || node->shared.has_finished ||
                        node->shared.has_failed;
    if (!leaving->is_heard && !mesh->is_world)
        leaving->pending = rpc_request_start(node->loop.channel, &method_leave_group,
                                             &leaving->request.base, &options);
    leaving->is_over = leaving->pending == NULL;

    mesh_drop_links(mesh);
    rpc_request_cancel(mesh->report_rpc);
    loop_event_free(mesh->cause_timer);
    list_remove(&mesh->observer.in_node);
}

static void stop_waiting(void *context)
{
    const struct leaving *leaving = context;
    muster_node *node = leaving->mesh->node;
    if (node->loop.channel != NULL)
        rpc_request_cancel(leaving->pending);
    if (!leaving->is_heard)
        retry_queue_send(node->loop.retries, &method_leave_group, &leaving->request.base);
}

/* For a keyed group, this waits briefly for the scheduler, so that those who ask for the key next
 * do not find it taken. */
static void leave(struct mesh *mesh)
{
    muster_node *node = mesh->node;
    struct leaving leaving;
    leaving_init(&leaving, mesh);
    control_run(node->control, detach, &leaving);
    control_await(node->control, &leaving.is_over, &node->shared.has_failed,
                  clock_now_ms() + LIMIT_REPORT_MS);
    control_run(node->control, stop_waiting, &leaving);
}

void mesh_free(struct mesh *mesh)
{
    if (mesh == NULL)
        return;
    if (mesh->node->control != NULL)
        leave(mesh);
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++)
        descriptor_close(mesh->wakeups[traffic]);
    arena_fini(&mesh->arena);
    node_release(mesh->node);
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++)
        free(mesh->peers[i].detour);
    free(mesh->peers);
    free(mesh);
}
