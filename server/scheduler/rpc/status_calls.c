#include "server/scheduler/rpc/status_calls.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/arena.h"
#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/message.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/services/table.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/views.h"

static void reply_with_run(struct rpc_call *call, struct run *run, const char *prefix,
                           const char *page_token)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    muster_error error;
    int64_t first;
    if (!service_read_page_token(call, page_token, &first))
        return;
    const Muster__V1__Job *job = view_job(run, prefix, first, &arena);
    service_reply(call, (const ProtobufCMessage *)job, &error,
                  job != NULL ? MUSTER_OK : error_no_memory(&error));
    arena_fini(&arena);
}

void handle_get_job(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__GetJobRequest *request = (const void *)message;
    struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run != NULL)
        reply_with_run(call, run, "", request->page_token);
}

void handle_list_nodes(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListNodesRequest *request = (const void *)message;
    const struct node *node = NULL;
    if (request->lease[0] != '\0' &&
        (node = service_find_node(context, call, request->lease)) == NULL)
        return;
    struct run *run =
        node != NULL ? node->run : service_find_run(context, call, request->job, request->run_id);
    if (run != NULL)
        reply_with_run(call, run, request->node_id_prefix, request->page_token);
}

void handle_list_jobs(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListJobsRequest *request = (const void *)message;
    const char *confinement = rpc_call_identity(call)->job;
    int64_t first;
    if (!service_read_page_token(call, request->page_token, &first))
        return;

    struct job_view views[LIMIT_PAGE_ITEMS];
    Muster__V1__Job *jobs[LIMIT_PAGE_ITEMS];
    char next_token[24] = "";
    Muster__V1__ListJobsResponse response = MUSTER__V1__LIST_JOBS_RESPONSE__INIT;
    response.jobs = jobs;
    response.next_page_token = next_token;

    LIST_EACH (const struct job, job, scheduler_jobs(service_scheduler(context)), in_scheduler) {
        if (job->number < (uint64_t)first ||
            (confinement[0] != '\0' && strcmp(confinement, job->name) != 0))
            continue;
        if (response.n_jobs == LIMIT_PAGE_ITEMS) {
            text_append(next_token, sizeof next_token, "%" PRIu64, job->number);
            break;
        }
        jobs[response.n_jobs] = view_job_summary(list_last(&job->runs), &views[response.n_jobs]);
        response.n_jobs++;
    }
    rpc_call_reply(call, &response.base);
}

/* Counts the items after that sequence number that have been dropped. Of `total` items, only the
 * last `kept` are still there. */
static uint64_t count_missed(uint64_t after_sequence, uint64_t total, size_t kept)
{
    return total - kept - MIN(after_sequence, total - kept);
}

void handle_list_events(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListEventsRequest *request = (const void *)message;
    struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run == NULL)
        return;
    struct event_view views[LIMIT_PAGE_ITEMS];
    Muster__V1__Event *events[LIMIT_PAGE_ITEMS];
    Muster__V1__ListEventsResponse response = MUSTER__V1__LIST_EVENTS_RESPONSE__INIT;
    response.events = events;
    response.missed =
        count_missed(request->after_sequence, run->event_log.total, run->event_log.kept.count);
    response.last_sequence = run->event_log.total;
    response.run_id = run->unique_id;
    response.state = (Muster__V1__JobState)run->state;
    LIST_EACH (const struct job_event, event, &run->event_log.kept, in_run) {
        if (event->sequence > request->after_sequence && response.n_events < LIMIT_PAGE_ITEMS) {
            events[response.n_events] = view_event(event, &views[response.n_events]);
            response.n_events++;
        }
    }
    rpc_call_reply(call, &response.base);
}

void handle_list_logs(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListLogsRequest *request = (const void *)message;
    struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run == NULL)
        return;
    Muster__V1__LogLine views[LIMIT_PAGE_ITEMS];
    Muster__V1__LogLine *lines[LIMIT_PAGE_ITEMS];
    Muster__V1__ListLogsResponse response = MUSTER__V1__LIST_LOGS_RESPONSE__INIT;
    response.lines = lines;
    response.missed =
        count_missed(request->after_sequence, run->job_log.total, run->job_log.kept.count);
    response.last_sequence = run->job_log.total;
    response.run_id = run->unique_id;
    response.state = (Muster__V1__JobState)run->state;
    /* In JSON one byte of text may take six, and the page must still fit in a response. */
    size_t bytes = 0;
    LIST_EACH (struct log_line, line, &run->job_log.kept, in_run) {
        if (response.n_lines == LIMIT_PAGE_ITEMS || bytes > LIMIT_REPLY_BYTES / 8)
            break;
        if (line->sequence <= request->after_sequence)
            continue;
        Muster__V1__LogLine *view = lines[response.n_lines] = &views[response.n_lines];
        muster__v1__log_line__init(view);
        view->sequence = line->sequence;
        view->time_ms = line->time_ms;
        view->node_id = line->node_id;
        view->rank = line->rank;
        view->message = line->text;
        bytes += strlen(line->text);
        response.n_lines++;
    }
    rpc_call_reply(call, &response.base);
}

void handle_list_routes(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListRoutesRequest *request = (const void *)message;
    const struct run *run = service_find_run(context, call, request->job, request->run_id);
    if (run == NULL)
        return;
    const struct entry *entries[LIMIT_PAGE_ITEMS];
    Muster__V1__Route views[LIMIT_PAGE_ITEMS];
    Muster__V1__Route *routes[LIMIT_PAGE_ITEMS];
    const char *next;
    Muster__V1__ListRoutesResponse response = MUSTER__V1__LIST_ROUTES_RESPONSE__INIT;
    response.routes = routes;
    response.n_routes =
        table_list(&run->routes, "", request->page_token, entries, COUNT_OF(entries), &next);
    response.next_page_token = (char *)next;
    for (size_t i = 0; i < response.n_routes; i++) {
        views[i] = view_route(entries[i]);
        routes[i] = &views[i];
    }
    rpc_call_reply(call, &response.base);
}
