#include "client/cli/support/query.h"

#include <stdio.h>

#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/clock.h"

enum {
    QUERY_MS = 10000
};

struct pending_call {
    struct query *query;
    void *response;
    muster_error error;
};

muster_status query_init(struct query *query, const struct settings *settings, muster_error *error)
{
    struct rpc_channel_options options;
    muster_status status = scheduler_endpoint_from_settings(settings, &options, error);
    *query = (struct query){0};
    if (status != MUSTER_OK)
        return status;
    muster_error warning;
    if (options.credentials != NULL &&
        credentials_check_life(options.credentials, &warning) != MUSTER_OK)
        fprintf(stderr, "muster: warning: %s\n", warning.message);
    status = query_open(query, &options, error);
    credentials_release(options.credentials);
    return status;
}

muster_status query_open(struct query *query, const struct rpc_channel_options *target,
                         muster_error *error)
{
    *query = (struct query){.loop = loop_new(), .arena = ARENA_INIT(1024 * MIB)};
    query->channel = query->loop != NULL ? rpc_channel_new(query->loop, target) : NULL;
    return query->channel != NULL ? MUSTER_OK : error_no_memory(error);
}

void query_fini(struct query *query)
{
    rpc_channel_free(query->channel);
    loop_free(query->loop);
    arena_fini(&query->arena);
}

static void on_response(void *context, const ProtobufCMessage *response)
{
    struct pending_call *pending_call = context;
    pending_call->response = (void *)response;
}

static void on_done(void *context, const muster_error *error)
{
    struct pending_call *pending_call = context;
    if (error != NULL)
        pending_call->error = *error;
    event_base_loopbreak(pending_call->query->loop);
}

muster_status query_call(struct query *query, const struct rpc_method *method,
                         const ProtobufCMessage *request, void **response, muster_error *error)
{
    struct pending_call pending_call = {.query = query};
    const struct rpc_request_options options = {.deadline_ms =
                                                    clock_now_ms() + QUERY_MS + query->wait_ms,
                                                .arena = &query->arena,
                                                .received = on_response,
                                                .done = on_done,
                                                .context = &pending_call};
    if (rpc_request_start(query->channel, method, request, &options) == NULL)
        return error_no_memory(error);
    event_base_dispatch(query->loop);
    *response = pending_call.response;
    if (pending_call.error.status != MUSTER_OK)
        return error_copy(error, &pending_call.error);
    return *response != NULL ? MUSTER_OK : error_set(error, MUSTER_INTERNAL, "no response came");
}
