#include "client/node/retry_queue.h"

#include <stdlib.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/net/backoff.h"
#include "common/net/loop.h"
#include "common/rpc/message.h"

struct retry_queue {
    struct rpc_channel *channel;
    struct event *retry_timer;
    struct list requests;
    bool is_retry_scheduled;
};

struct queued_request {
    struct retry_queue *queue;
    struct list_entry entry;
    const struct rpc_method *method;
    struct buffer bytes;
    struct rpc_request *pending;
};

static void queued_request_free(struct queued_request *queued_request)
{
    rpc_request_cancel(queued_request->pending);
    list_remove(&queued_request->entry);
    buffer_fini(&queued_request->bytes);
    free(queued_request);
}

/* The pause does not grow, because the channel spaces out the attempts to connect. */
static void schedule_retry(struct retry_queue *queue)
{
    if (!queue->is_retry_scheduled)
        loop_after(queue->retry_timer, BACKOFF_FIRST_MS);
    queue->is_retry_scheduled = true;
}

static void on_done(void *context, const muster_error *error)
{
    struct queued_request *queued_request = context;
    queued_request->pending = NULL;
    if (error != NULL && error->status == MUSTER_UNAVAILABLE)
        schedule_retry(queued_request->queue);
    else
        queued_request_free(queued_request);
}

static void start(struct queued_request *queued_request)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *message;
    const struct rpc_request_options options = {
        .deadline_ms = DEADLINE_NEVER, .done = on_done, .context = queued_request};
    if (message_decode(queued_request->method->request, buffer_data(&queued_request->bytes),
                       buffer_size(&queued_request->bytes), &arena, &message, NULL) == MUSTER_OK)
        queued_request->pending = rpc_request_start(queued_request->queue->channel,
                                                    queued_request->method, message, &options);
    if (queued_request->pending == NULL)
        queued_request_free(queued_request);
    arena_fini(&arena);
}

static void on_retry_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct retry_queue *queue = context;
    queue->is_retry_scheduled = false;
    LIST_EACH (struct queued_request, queued_request, &queue->requests, entry) {
        if (queued_request->pending == NULL)
            start(queued_request);
    }
}

struct retry_queue *retry_queue_new(struct event_base *loop, struct rpc_channel *channel)
{
    struct retry_queue *queue = calloc(1, sizeof *queue);
    if (queue == NULL || (queue->retry_timer = evtimer_new(loop, on_retry_timer, queue)) == NULL) {
        free(queue);
        return NULL;
    }
    queue->channel = channel;
    return queue;
}

void retry_queue_free(struct retry_queue *queue)
{
    if (queue == NULL)
        return;
    LIST_EACH (struct queued_request, queued_request, &queue->requests, entry)
        queued_request_free(queued_request);
    loop_event_free(queue->retry_timer);
    free(queue);
}

void retry_queue_send(struct retry_queue *queue, const struct rpc_method *method,
                      const ProtobufCMessage *message)
{
    struct queued_request *queued_request = queue != NULL ? malloc(sizeof *queued_request) : NULL;
    if (queued_request == NULL)
        return;
    *queued_request = (struct queued_request){.queue = queue, .method = method};
    if (queue->requests.count == LIMIT_QUEUED_REPORTS)
        queued_request_free(list_first(&queue->requests));
    list_append(&queue->requests, &queued_request->entry, queued_request);
    if (!message_encode(message, &queued_request->bytes))
        queued_request_free(queued_request);
    else if (queue->is_retry_scheduled)
        on_retry_timer(-1, 0, queue);
    else
        start(queued_request);
}
