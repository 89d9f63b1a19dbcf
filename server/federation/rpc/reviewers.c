/* Who may review an aggregate in hybrid mode: admins, certificates that are confined to this
 * server's job, and the certificates with which that job's nodes have joined it. */
#include "server/federation/rpc/parts.h"

static void refuse(struct visit *visit, const muster_error *cause)
{
    const struct identity_text who = identity_format(rpc_call_identity(visit->call));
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
    visit_finish(visit, &error);
}

/* A look-up that began before a call came may not show its node yet, so the call waits for the
 * next. */
static void look_up(struct front *front)
{
    if (front->unchecked.count == 0 || !job_nodes_refresh(front->job_nodes))
        return;
    for (struct visit *visit; (visit = list_first(&front->unchecked)) != NULL;)
        list_append(&front->checking, &visit->in_line, visit);
}

void reviewers_hear(void *context, const muster_error *error)
{
    struct front *front = context;
    for (struct visit *visit; (visit = list_pop(&front->checking)) != NULL;) {
        if (job_nodes_include(front->job_nodes, rpc_call_identity(visit->call)))
            visit->allowed(visit);
        else
            refuse(visit, error);
    }
    look_up(front);
}

void reviewers_check(struct visit *visit, void (*allowed)(struct visit *visit))
{
    struct front *front = visit->front;
    const struct identity *identity = rpc_call_identity(visit->call);
    /* A certificate that is confined to another job has been refused already. */
    if (identity->kind != IDENTITY_NODE || identity->job[0] != '\0') {
        allowed(visit);
    } else if (front->job_nodes == NULL) {
        refuse(visit, NULL);
    } else {
        visit->allowed = allowed;
        list_append(&front->unchecked, &visit->in_line, visit);
        look_up(front);
    }
}
