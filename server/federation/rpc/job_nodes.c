#include "server/federation/rpc/job_nodes.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/protocol/scheduler/methods.h"

enum {
    PAGE_TIMEOUT_MS = 2000
};

struct job_nodes {
    struct event_base *loop;
    struct rpc_channel_options scheduler;
    struct rpc_channel *channel;
    struct event *starter;
    char job[LIMIT_NAME_BYTES + 1];
    void (*done)(void *context, const muster_error *error);
    void *context;

    bool is_busy;
    bool is_out_of_memory;
    char page_token[32];
    struct buffer known;    /* The nodes' identities, each between two newlines. */
    struct buffer gathered; /* The identities so far from the look-up that is under way. */
};

static void on_page(void *context, const ProtobufCMessage *response)
{
    struct job_nodes *nodes = context;
    const Muster__V1__Job *job = (const Muster__V1__Job *)response;
    for (size_t i = 0; i < job->n_nodes; i++) {
        const char *identity = job->nodes[i]->identity;
        if (job->nodes[i]->state == MUSTER__V1__NODE_STATE__NODE_STATE_ACTIVE)
            nodes->is_out_of_memory |=
                !buffer_append(&nodes->gathered, "\n", 1) ||
                !buffer_append(&nodes->gathered, identity, strlen(identity)) ||
                !buffer_append(&nodes->gathered, "\n", 1);
    }
    TEXT_COPY(nodes->page_token, job->next_page_token);
}

static void on_page_done(void *context, const muster_error *error)
{
    struct job_nodes *nodes = context;
    muster_error no_memory;
    if (error == NULL && nodes->is_out_of_memory) {
        error_no_memory(&no_memory);
        error = &no_memory;
    }
    if (error == NULL && nodes->page_token[0] != '\0') {
        loop_soon(nodes->starter);
        return;
    }
    buffer_fini(error == NULL ? &nodes->known : &nodes->gathered);
    if (error == NULL)
        nodes->known = nodes->gathered;
    nodes->gathered = (struct buffer){0};
    nodes->page_token[0] = '\0';
    nodes->is_busy = nodes->is_out_of_memory = false;
    nodes->done(nodes->context, error);
}

static void ask_for_page(int fd UNUSED, short events UNUSED, void *context)
{
    struct job_nodes *nodes = context;
    Muster__V1__ListNodesRequest request = MUSTER__V1__LIST_NODES_REQUEST__INIT;
    request.job = nodes->job;
    request.page_token = nodes->page_token;
    if (nodes->channel == NULL)
        nodes->channel = rpc_channel_new(nodes->loop, &nodes->scheduler);
    const struct rpc_request_options options = {.deadline_ms = clock_now_ms() + PAGE_TIMEOUT_MS,
                                                .received = on_page,
                                                .done = on_page_done,
                                                .context = nodes};
    if (nodes->channel == NULL ||
        rpc_request_start(nodes->channel, &method_list_nodes, &request.base, &options) == NULL) {
        nodes->is_out_of_memory = true;
        on_page_done(nodes, NULL);
    }
}

struct job_nodes *job_nodes_new(struct event_base *loop,
                                const struct rpc_channel_options *scheduler, const char *job,
                                void (*done)(void *context, const muster_error *error),
                                void *context)
{
    struct job_nodes *nodes = malloc(sizeof *nodes);
    if (nodes == NULL)
        return NULL;
    *nodes =
        (struct job_nodes){.loop = loop, .scheduler = *scheduler, .done = done, .context = context};
    credentials_hold(scheduler->credentials);
    TEXT_COPY(nodes->job, job);
    nodes->starter = evtimer_new(loop, ask_for_page, nodes);
    if (nodes->starter != NULL)
        return nodes;
    job_nodes_free(nodes);
    return NULL;
}

void job_nodes_free(struct job_nodes *nodes)
{
    if (nodes == NULL)
        return;
    rpc_channel_free(nodes->channel);
    credentials_release(nodes->scheduler.credentials);
    loop_event_free(nodes->starter);
    buffer_fini(&nodes->known);
    buffer_fini(&nodes->gathered);
    free(nodes);
}

bool job_nodes_refresh(struct job_nodes *nodes)
{
    if (nodes->is_busy)
        return false;
    nodes->is_busy = true;
    loop_soon(nodes->starter);
    return true;
}

bool job_nodes_include(const struct job_nodes *nodes, const struct identity *identity)
{
    char line[sizeof(struct identity_text) + 2] = "";
    text_append(line, sizeof line, "\n%s\n", identity_format(identity).text);
    return buffer_size(&nodes->known) > 0 &&
           memmem(buffer_data(&nodes->known), buffer_size(&nodes->known), line, strlen(line)) !=
               NULL;
}
