/* The calls that only read. */
#include "server/service/service_parts.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"

bool service_read_page_token(struct rpc_call *call, const char *token, int64_t *first)
{
    *first = 0;
    if (token[0] == '\0' || parse_integer(token, 0, INT64_MAX / 2, first, NULL) == MUSTER_OK)
        return true;
    muster_error error;
    error_set(&error, MUSTER_INVALID_ARGUMENT, "pageToken is \"%.40s\", which no response gave",
              token);
    rpc_call_finish(call, &error);
    return false;
}

static void reply_and_drop(struct rpc_call *call, const ProtobufCMessage *response,
                           struct arena *arena)
{
    muster_error error;
    error_no_memory(&error);
    if (response != NULL)
        rpc_call_reply(call, response);
    else
        rpc_call_finish(call, &error);
    arena_fini(arena);
}

static void reply_with_run(struct rpc_call *call, const struct run *run, const char *page_token)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    int64_t first;
    if (service_read_page_token(call, page_token, &first))
        reply_and_drop(call, (const ProtobufCMessage *)view_job(run, first, &arena), &arena);
}

static void reply_with_job(struct service *service, struct rpc_call *call, const char *job,
                           const char *run_id, const char *page_token)
{
    const struct run *run;
    muster_error error;
    if (scheduler_find_run(service_scheduler(service), rpc_call_identity(call), job, run_id, &run,
                           &error) == MUSTER_OK)
        reply_with_run(call, run, page_token);
    else
        rpc_call_finish(call, &error);
}

void handle_get_job(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__GetJobRequest *request = (const void *)message;
    reply_with_job(context, call, request->job, request->run_id, request->page_token);
}

void handle_list_nodes(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListNodesRequest *request = (const void *)message;
    if (request->lease[0] == '\0') {
        reply_with_job(context, call, request->job, "", request->page_token);
        return;
    }
    const struct node *node = service_hear(context, call, request->lease);
    if (node != NULL)
        reply_with_run(call, node->run, request->page_token);
}

void handle_list_jobs(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListJobsRequest *request = (const void *)message;
    const char *confinement = rpc_call_identity(call)->job;
    int64_t first;
    if (!service_read_page_token(call, request->page_token, &first))
        return;

    struct arena arena = MESSAGE_ARENA_INIT;
    Muster__V1__Job *jobs[LIMIT_PAGE_ITEMS];
    char next_token[24] = "";
    Muster__V1__ListJobsResponse response = MUSTER__V1__LIST_JOBS_RESPONSE__INIT;
    response.jobs = jobs;
    response.next_page_token = next_token;
    bool is_whole = true;
    LIST_EACH (const struct job, job, scheduler_jobs(service_scheduler(context)), in_scheduler) {
        if (job->number < (uint64_t)first ||
            (confinement[0] != '\0' && strcmp(confinement, job->name) != 0))
            continue;
        if (response.n_jobs == LIMIT_PAGE_ITEMS) {
            text_append(next_token, sizeof next_token, "%" PRIu64, job->number);
            break;
        }
        jobs[response.n_jobs] = view_job_summary(list_last(&job->runs), &arena);
        is_whole &= jobs[response.n_jobs++] != NULL;
    }
    reply_and_drop(call, is_whole ? &response.base : NULL, &arena);
}
