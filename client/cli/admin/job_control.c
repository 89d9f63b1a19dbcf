#include "client/cli/admin/job_control.h"

#include <stdio.h>

#include "client/cli/support/admin_command.h"
#include "client/cli/support/job_table.h"
#include "common/base/parse.h"
#include "common/config/flags.h"

struct scaling {
    const char *sizes[2];
    const char *removed[FLAG_REPEATS];
    size_t removed_count;
    const char *timeout;
    const char *cancel;
    const char *wait;
    Muster__V1__ScaleJobRequest request;
};

static muster_status read_size(const char *flag, const char *text, int64_t least, int32_t *out,
                               muster_error *error)
{
    int64_t size = 0;
    if (text != NULL && parse_integer(text, least, LIMIT_ROLE_NODES, &size, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--%s is \"%.40s\"", flag, text);
    *out = (int32_t)size;
    return MUSTER_OK;
}

static muster_status check_scale(struct admin *admin)
{
    struct scaling *scaling = admin->context;
    Muster__V1__ScaleJobRequest *request = &scaling->request;
    muster_error *error = &admin->error;
    const bool has_change =
        scaling->sizes[0] != NULL || scaling->sizes[1] != NULL || scaling->removed_count > 0;
    if (has_change == (scaling->cancel != NULL))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "give --workers, --servers or --remove; or else --cancel");
    if (scaling->timeout != NULL &&
        parse_duration(scaling->timeout, 1, &request->timeout_ms, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--timeout is \"%.40s\"",
                          scaling->timeout);
    request->job = admin->job;
    request->run_id = admin->run_id;
    request->remove_node_ids = (char **)scaling->removed;
    request->n_remove_node_ids = scaling->removed_count;
    if (scaling->sizes[0] != NULL)
        request->stated_workers_case = MUSTER__V1__SCALE_JOB_REQUEST__STATED_WORKERS_WORKERS;
    if (scaling->sizes[1] != NULL)
        request->stated_servers_case = MUSTER__V1__SCALE_JOB_REQUEST__STATED_SERVERS_SERVERS;
    const muster_status status =
        read_size("workers", scaling->sizes[0], 1, &request->workers, error);
    return status == MUSTER_OK
               ? read_size("servers", scaling->sizes[1], 0, &request->servers, error)
               : status;
}

static muster_status judge_size(struct admin *admin, const Muster__V1__Event *done)
{
    const int32_t wanted = ((const struct scaling *)admin->context)->request.workers;
    if (done->workers < wanted)
        return error_set(
            &admin->error, MUSTER_ABORTED,
            "scaling ended with %d of %d workers, as nodes were lost or had finished; a "
            "shrunken job grows as nodes come",
            done->workers, wanted);
    job_table_print_line("", done->message);
    return MUSTER_OK;
}

/* Waits for the event that ends the change. One is bound to come, since the scheduler enforces the
 * change's deadline. */
static muster_status await_outcome(struct admin *admin, const Muster__V1__ScaleJobResponse *started)
{
    char run_id[LIMIT_NAME_BYTES + 1];
    snprintf(run_id, sizeof run_id, "%s", started->job->run_id);
    Muster__V1__ListEventsRequest request = MUSTER__V1__LIST_EVENTS_REQUEST__INIT;
    request.job = admin->job;
    request.run_id = run_id;
    request.after_sequence = started->sequence;
    const Muster__V1__ListEventsResponse *page;
    while ((page = admin_call_with_retries(admin, &method_list_events, &request.base)) != NULL) {
        if (page->missed > 0)
            return error_set(&admin->error, MUSTER_OUT_OF_RANGE,
                             "the job has too many events to follow; see `muster status`");
        for (size_t i = 0; i < page->n_events; i++) {
            const Muster__V1__Event *event = page->events[i];
            request.after_sequence = event->sequence;
            if (event->type == MUSTER__V1__EVENT_TYPE__EVENT_TYPE_SCALING_DONE)
                return judge_size(admin, event);
            if (event->type == MUSTER__V1__EVENT_TYPE__EVENT_TYPE_SCALING_ROLLED_BACK ||
                job_has_ended(event->state))
                return error_set(&admin->error, MUSTER_ABORTED, "%s", event->message);
        }
        if (page->n_events == 0)
            admin_pause();
    }
    return admin->error.status;
}

static muster_status show(const struct admin *admin, const Muster__V1__Job *job)
{
    if (job != NULL)
        job_table_print(job);
    return admin->error.status;
}

static muster_status scale(struct admin *admin)
{
    const struct scaling *scaling = admin->context;
    if (scaling->cancel != NULL) {
        Muster__V1__CancelScalingRequest request = MUSTER__V1__CANCEL_SCALING_REQUEST__INIT;
        request.job = admin->job;
        request.run_id = admin->run_id;
        const Muster__V1__CancelScalingResponse *response =
            admin_call(admin, &method_cancel_scaling, &request.base);
        return show(admin, response != NULL ? response->job : NULL);
    }
    const Muster__V1__ScaleJobResponse *response =
        admin_call(admin, &method_scale_job, &scaling->request.base);
    if (response == NULL || response->job == NULL)
        return admin->error.status;
    job_table_print(response->job);
    return scaling->wait != NULL && response->sequence != 0 ? await_outcome(admin, response)
                                                            : MUSTER_OK;
}

int command_scale(int argc, char **argv)
{
    struct scaling scaling = {.request = MUSTER__V1__SCALE_JOB_REQUEST__INIT};
    const struct flag flags[] = {
        {"workers", "N", "how many workers the job should have", &scaling.sizes[0]},
        {"servers", "N", "how many servers", &scaling.sizes[1]},
        {"remove", "NODE", "take this node out; may be repeated", scaling.removed,
         &scaling.removed_count},
        {"timeout", "DURATION", "until it is rolled back (default: the job's join timeout)",
         &scaling.timeout},
        {"wait", NULL, "wait for the outcome, and fail if it is rolled back", &scaling.wait},
        {"cancel", NULL, "roll back the change that is under way", &scaling.cancel},
    };
    return admin_main(
        &(struct admin_command){
            .spec = {.command = "muster scale",
                     .arguments =
                         "JOB [--workers N] [--servers N] [--remove NODE]... [--wait] | --cancel",
                     .summary = "Starts a change of a job's size. To grow it, then start the new "
                                "nodes, or have "
                                "spares.",
                     .flags = flags,
                     .flag_count = COUNT_OF(flags),
                     .least_operands = 1,
                     .most_operands = 1},
            .check = check_scale,
            .run = scale,
            .context = &scaling,
        },
        argc, argv);
}

static muster_status evict(struct admin *admin)
{
    Muster__V1__EvictNodeRequest request = MUSTER__V1__EVICT_NODE_REQUEST__INIT;
    request.job = admin->job;
    request.run_id = admin->run_id;
    request.node_id = admin->operands[0];
    request.reason = *(char **)admin->context;
    const Muster__V1__EvictNodeResponse *response =
        admin_call(admin, &method_evict_node, &request.base);
    return show(admin, response != NULL ? response->job : NULL);
}

int command_evict(int argc, char **argv)
{
    const char *reason = "";
    const struct flag flag = {"reason", "TEXT", "what the job's nodes are told", &reason};
    return admin_main(
        &(struct admin_command){
            .spec = {.command = "muster evict",
                     .arguments = "JOB NODE [--reason TEXT]",
                     .summary = "Gives a node up for lost at once. What follows is "
                                "the job's policy: under abort, it fails.",
                     .flags = &flag,
                     .flag_count = 1,
                     .least_operands = 2,
                     .most_operands = 2},
            .run = evict,
            .context = &reason,
        },
        argc, argv);
}

static muster_status abort_job(struct admin *admin)
{
    Muster__V1__AbortJobRequest request = MUSTER__V1__ABORT_JOB_REQUEST__INIT;
    request.job = admin->job;
    request.run_id = admin->run_id;
    request.reason = *(char **)admin->context;
    const Muster__V1__AbortJobResponse *response =
        admin_call(admin, &method_abort_job, &request.base);
    if (response != NULL && response->first_cause != NULL)
        job_table_print_line("first cause: ", response->first_cause->message);
    return admin->error.status;
}

int command_abort(int argc, char **argv)
{
    const char *reason = "";
    const struct flag flag = {"reason", "TEXT", "what the job's nodes are told", &reason};
    return admin_main(
        &(struct admin_command){
            .spec = {.command = "muster abort",
                     .arguments = "JOB [--reason TEXT]",
                     .summary = "Fails a job, and ends every call of its nodes.",
                     .flags = &flag,
                     .flag_count = 1,
                     .least_operands = 1,
                     .most_operands = 1},
            .run = abort_job,
            .context = &reason,
        },
        argc, argv);
}
