#include "server/federation/rpc/reviewers.h"

#include "common/base/list.h"
#include "common/pki/identity.h"
#include "common/rpc/server.h"
#include "server/federation/rpc/job_nodes.h"
#include "server/federation/rpc/service_state.h"

static void refuse(struct fl_call *call, const muster_error *cause)
{
    const struct identity_text who = identity_format(rpc_call_identity(call->rpc));
    muster_error error;
    if (cause != NULL)
        error_set(&error, MUSTER_UNAVAILABLE, "cannot ask the scheduler for the job's nodes: %s",
                  cause->message);
    else
        error_set(
            &error, MUSTER_PERMISSION_DENIED,
            "%.200s is no node of this server's job; a review needs such a node, an admin, or "
            "a certificate that is confined to the server's --job",
            who.text);
    fl_call_finish(call, &error);
}

/* A look-up that began before a call arrived may not show the caller's node yet, so the call waits
 * for the next look-up. */
static void look_up(struct fl_service *service)
{
    if (service->unchecked.count == 0 || !job_nodes_refresh(service->job_nodes))
        return;
    for (struct fl_call *call; (call = list_first(&service->unchecked)) != NULL;)
        list_append(&service->checking, &call->in_queue, call);
}

void reviewers_on_look_up(void *context, const muster_error *error)
{
    struct fl_service *service = context;
    for (struct fl_call *call; (call = list_pop(&service->checking)) != NULL;) {
        if (job_nodes_include(service->job_nodes, rpc_call_identity(call->rpc)))
            call->allowed(call);
        else
            refuse(call, error);
    }
    look_up(service);
}

void reviewers_check(struct fl_call *call, void (*allowed)(struct fl_call *call))
{
    struct fl_service *service = call->service;
    const struct identity *identity = rpc_call_identity(call->rpc);
    /* A certificate that is confined to another job has been refused already. */
    if (identity->kind != IDENTITY_NODE || identity->job[0] != '\0') {
        allowed(call);
    } else if (service->job_nodes == NULL) {
        refuse(call, NULL);
    } else {
        call->allowed = allowed;
        list_append(&service->unchecked, &call->in_queue, call);
        look_up(service);
    }
}
