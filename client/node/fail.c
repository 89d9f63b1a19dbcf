/* muster_node_fail, by which a program declares its own node lost and says why. */
#include "client/node/control.h"
#include "client/node/node.h"
#include "client/node/session.h"
#include "common/base/clock.h"
#include "common/rpc/channel.h"

struct fail_rpc {
    muster_node *node;
    Muster__V1__FailRequest request;
    muster_error outcome;
    atomic_bool is_done;
};

static void on_done(void *context, const muster_error *error)
{
    struct fail_rpc *rpc = context;
    if (error != NULL)
        rpc->outcome = *error;
    /* Stop the heartbeats even if the scheduler did not hear, so that it finds the loss by the node
     * timeout. */
    session_fail_own_node(rpc->node->loop.session, rpc->request.message);
    control_raise(rpc->node->control, &rpc->is_done);
}

/* Sends Fail, on the control thread. This does not use node_call, which ends as soon as the node
 * has failed. The message must reach the scheduler even if another node has already failed the job,
 * because the launcher shows it. */
static void send_report(void *context)
{
    struct fail_rpc *rpc = context;
    const struct rpc_request_options options = {
        .deadline_ms = clock_now_ms() + LIMIT_FAIL_REPORT_MS, .done = on_done, .context = rpc};
    if (rpc_request_start(rpc->node->loop.channel, &method_fail, &rpc->request.base, &options) ==
        NULL) {
        muster_error error;
        error_no_memory(&error);
        on_done(rpc, &error);
    }
}

muster_status muster_node_fail(muster_node *node, const char *message, muster_error *error)
{
    const muster_status status = node_check_handle(node, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "report a failure");
    if (node->control == NULL)
        return MUSTER_OK;

    const bool had_failed = node->shared.has_failed;
    muster_error escaped;
    error_set(&escaped, MUSTER_ABORTED, "%s",
              message != NULL && message[0] != '\0' ? message : "no reason given");
    struct fail_rpc rpc = {.node = node, .request = MUSTER__V1__FAIL_REQUEST__INIT};
    rpc.request.lease = node->lease;
    rpc.request.message = escaped.message;
    control_run(node->control, send_report, &rpc);
    control_await(node->control, &rpc.is_done, &rpc.is_done, DEADLINE_NEVER);

    if (rpc.outcome.status == MUSTER_OK || rpc.outcome.reason == MUSTER_REASON_EVICTED ||
        had_failed)
        return MUSTER_OK;
    error_prepend(&rpc.outcome, "report a failure to job \"%s\"", node->job);
    return error_copy(error, &rpc.outcome);
}
