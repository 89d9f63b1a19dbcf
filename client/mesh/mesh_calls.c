#include "client/mesh/mesh_calls.h"

#include "client/node/control.h"
#include "client/node/retry_queue.h"
#include "client/node/session.h"
#include "common/base/clock.h"

struct call_task {
    struct mesh *mesh;
    enum traffic traffic;
    const struct waiting_call *call;
    bool is_urgent;
};

static void take_call(void *context)
{
    const struct call_task *call_task = context;
    call_task->mesh->calls[call_task->traffic] = *call_task->call;
    call_task->mesh->is_waiting[call_task->traffic] = true;
    if (call_task->is_urgent)
        session_heartbeat_now(call_task->mesh->node->loop.session);
}

void mesh_report_call(struct mesh *mesh, enum traffic traffic, const struct waiting_call *call,
                      bool is_urgent)
{
    if (mesh->node->control != NULL)
        control_run(mesh->node->control, take_call,
                    &(struct call_task){
                        .mesh = mesh, .traffic = traffic, .call = call, .is_urgent = is_urgent});
}

void mesh_describe_call(const struct mesh *mesh, struct waiting_call *call,
                        Muster__V1__Call *message)
{
    struct arguments *arguments = &call->arguments;
    muster__v1__call__init(message);
    message->group = (char *)mesh->key;
    message->communicator_id = mesh->communicator_id;
    message->device = mesh->device;
    message->sequence = call->sequence;
    message->history = call->history;
    message->elapsed_ms = call->peer_count > 0 ? clock_now_ms() - call->started_ms : 0;
    message->waiting_for = call->peers;
    message->n_waiting_for = call->peer_count;
    message->operation = arguments->operation;
    message->dtype = arguments->dtype;
    message->reduction = arguments->reduction;
    message->algorithm = arguments->algorithm;
    message->layout = arguments->layout;
    message->count = arguments->count;
    message->root = arguments->root;
}

static void send_report(void *context)
{
    const struct mesh *mesh = context;
    Muster__V1__ReportDoneRequest request = MUSTER__V1__REPORT_DONE_REQUEST__INIT;
    request.lease = mesh->node->lease;
    request.communicator_id = mesh->communicator_id;
    retry_queue_send(mesh->node->loop.retries, &method_report_done, &request.base);
}

void mesh_report_done(struct mesh *mesh)
{
    if (mesh->must_report_done)
        control_run(mesh->node->control, send_report, mesh);
    mesh->must_report_done = false;
}
