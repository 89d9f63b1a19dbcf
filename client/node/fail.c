/* muster_node_fail: a node gives itself up for lost, and says why. */
#include "client/node/node.h"

#include "client/node/session.h"
#include "common/base/clock.h"

struct failure_report {
    muster_node *node;
    Muster__V1__FailRequest request;
    muster_error outcome;
    atomic_bool is_done;
};

static void on_done(void *context, const muster_error *error)
{
    struct failure_report *report = context;
    if (error != NULL)
        report->outcome = *error;
    /* Even if the scheduler did not hear, the heartbeats must stop, so that it finds out later. */
    session_give_up(report->node->session, report->request.message);
    control_raise(report->node->control, &report->is_done);
}

/* This does not use node_call, which ends as soon as the node has failed: the launcher shows the
 * node's words even if the job had heard of the trouble from somebody else. */
static void send_report(void *context)
{
    struct failure_report *report = context;
    const struct rpc_request_options options = {
        .deadline_ms = clock_now_ms() + LIMIT_FAIL_REPORT_MS, .done = on_done, .context = report};
    if (rpc_request_start(report->node->channel, &method_fail, &report->request.base, &options) ==
        NULL) {
        muster_error error;
        error_no_memory(&error);
        on_done(report, &error);
    }
}

muster_status muster_node_fail(muster_node *node, const char *message, muster_error *error)
{
    const muster_status status = node_check_handle(node, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "report a failure");
    if (node->control == NULL)
        return MUSTER_OK;

    const bool had_failed = node->has_failed;
    muster_error escaped;
    error_set(&escaped, MUSTER_ABORTED, "%s",
              message != NULL && message[0] != '\0' ? message : "no reason given");
    struct failure_report report = {.node = node, .request = MUSTER__V1__FAIL_REQUEST__INIT};
    report.request.lease = node->lease;
    report.request.message = escaped.message;
    control_run(node->control, send_report, &report);
    control_await(node->control, &report.is_done, &report.is_done, DEADLINE_NEVER);

    if (report.outcome.status == MUSTER_OK || report.outcome.reason == MUSTER_REASON_EVICTED ||
        had_failed)
        return MUSTER_OK;
    error_prepend(&report.outcome, "report a failure to job \"%s\"", node->job);
    return error_copy(error, &report.outcome);
}
