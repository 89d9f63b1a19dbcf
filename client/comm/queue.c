#include "client/comm/queue.h"

#include <stdlib.h>

#include "client/node/options.h"
#include "common/base/clock.h"
#include "common/base/thread.h"

struct muster_request {
    struct queue *queue;
    struct list_entry entry; /* In one of the queue's three lists. */
    struct call call;
    struct layout layout;
    uint64_t sequence;
    muster_error error;
    atomic_bool has_ended;
};

struct queue {
    muster_comm *comm;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    pthread_cond_t has_ended;
    struct list pending; /* The first is running. */
    struct list ended;
    struct list spare; /* Kept, so that the steady state allocates nothing. */
    atomic_bool is_idle;
    bool is_closing;
};

static void *run_requests(void *context)
{
    struct queue *queue = context;
    pthread_mutex_lock(&queue->mutex);
    while (queue->pending.count > 0 || !queue->is_closing) {
        muster_request *request = list_first(&queue->pending);
        if (request == NULL) {
            pthread_cond_wait(&queue->has_work, &queue->mutex);
            continue;
        }
        pthread_mutex_unlock(&queue->mutex);
        request->error.status = comm_drive(queue->comm, &request->call, request->sequence, false);
        if (request->error.status != MUSTER_OK)
            request->error = queue->comm->failure;

        pthread_mutex_lock(&queue->mutex);
        list_append(&queue->ended, &request->entry, request);
        queue->is_idle = queue->pending.count == 0;
        request->has_ended = true;
        pthread_cond_broadcast(&queue->has_ended);
    }
    pthread_mutex_unlock(&queue->mutex);
    return NULL;
}

static void queue_release(struct queue *queue)
{
    muster_request *request;
    while ((request = list_pop(&queue->ended)) != NULL ||
           (request = list_pop(&queue->spare)) != NULL) {
        free(request->layout.starts);
        free(request);
    }
    pthread_cond_destroy(&queue->has_work);
    pthread_cond_destroy(&queue->has_ended);
    pthread_mutex_destroy(&queue->mutex);
    free(queue);
}

static muster_status queue_new(muster_comm *comm, muster_error *error)
{
    struct queue *queue = calloc(1, sizeof *queue);
    if (queue == NULL)
        return error_no_memory(error);
    queue->comm = comm;
    queue->is_idle = true;
    pthread_mutex_init(&queue->mutex, NULL);
    thread_condition_init(&queue->has_work);
    thread_condition_init(&queue->has_ended);
    const muster_status status =
        thread_start(&queue->thread, "muster-requests", run_requests, queue, error);
    if (status == MUSTER_OK)
        comm->queue = queue;
    else
        queue_release(queue);
    return status;
}

bool queue_is_busy(const struct queue *queue)
{
    return queue != NULL && !queue->is_idle;
}

void queue_free(struct queue *queue)
{
    if (queue == NULL)
        return;
    if (queue_is_busy(queue))
        comm_give_up(queue->comm, "it freed the communicator during a call");
    pthread_mutex_lock(&queue->mutex);
    queue->is_closing = true;
    pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(&queue->mutex);
    pthread_join(queue->thread, NULL);
    queue_release(queue);
}

/* Even when interrupted it waits on, briefly: the buffers are not free before the request ends. */
static muster_status await(struct queue *queue, const atomic_bool *flag, muster_error *error)
{
    muster_status status = MUSTER_OK;
    while (!*flag) {
        const int64_t poll_ms = clock_now_ms() + INTERRUPT_POLL_MS;
        pthread_mutex_lock(&queue->mutex);
        while (!*flag && thread_condition_wait(&queue->has_ended, &queue->mutex, poll_ms))
            continue;
        pthread_mutex_unlock(&queue->mutex);
        if (!*flag && status == MUSTER_OK &&
            (status = node_check_interrupt(queue->comm->node, error)) != MUSTER_OK)
            comm_give_up(queue->comm, "its call was interrupted");
    }
    return status;
}

muster_status queue_drain(muster_comm *comm, muster_error *error)
{
    return await(comm->queue, &comm->queue->is_idle, error);
}

static muster_status take_spare(struct queue *queue, muster_request **out, muster_error *error)
{
    pthread_mutex_lock(&queue->mutex);
    const bool is_full = queue->pending.count + queue->ended.count >= LIMIT_QUEUED_CALLS;
    *out = is_full ? NULL : list_pop(&queue->spare);
    pthread_mutex_unlock(&queue->mutex);
    if (is_full)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the limit of %d requests have not been waited for", LIMIT_QUEUED_CALLS);
    if (*out == NULL && (*out = calloc(1, sizeof **out)) == NULL)
        return error_no_memory(error);
    (*out)->queue = queue;
    (*out)->has_ended = false;
    return MUSTER_OK;
}

static void move_to(struct list *list, muster_request *request)
{
    struct queue *queue = request->queue;
    pthread_mutex_lock(&queue->mutex);
    list_append(list, &request->entry, request);
    queue->is_idle = queue->pending.count == 0;
    pthread_mutex_unlock(&queue->mutex);
}

static muster_status enqueue(muster_comm *comm, const muster_collective *collective,
                             muster_request **out, muster_error *error)
{
    muster_request *request = NULL;
    muster_status status = node_check_fork(comm->node, error);
    if (status == MUSTER_OK && comm->queue == NULL)
        status = queue_new(comm, error);
    if (status == MUSTER_OK)
        status = take_spare(comm->queue, &request, error);
    if (status != MUSTER_OK)
        return status;

    request->sequence = ++comm->call_count;
    status = call_prepare(comm, collective, &request->layout, &request->call, error);
    move_to(status == MUSTER_OK ? &comm->queue->pending : &comm->queue->spare, request);
    if (status == MUSTER_OK) {
        *out = request;
        pthread_cond_signal(&comm->queue->has_work);
    }
    return status;
}

muster_status muster_start(muster_comm *comm, const muster_collective *stated, muster_request **out,
                           muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (comm == NULL || stated == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "muster_start: an argument is NULL");
    muster_collective collective;
    const uint64_t sequence = comm->call_count + 1;
    muster_status status =
        options_copy(&collective, sizeof collective, stated, "muster_collective", error);
    if (status == MUSTER_OK)
        status = enqueue(comm, &collective, out, error);
    return comm_name_call(comm, collective.operation, sequence, status, error);
}

int muster_request_test(const muster_request *request)
{
    return request == NULL || request->has_ended ||
           node_check_fork(request->queue->comm->node, NULL) != MUSTER_OK;
}

muster_status muster_request_wait(muster_request *request, muster_error *error)
{
    if (request == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "wait: the request is NULL");
    struct queue *queue = request->queue;
    muster_status status = node_check_fork(queue->comm->node, error);
    if (status != MUSTER_OK)
        return status;

    status = await(queue, &request->has_ended, error);
    if (status == MUSTER_OK && request->error.status != MUSTER_OK)
        status = error_copy(error, &request->error);
    comm_name_call(queue->comm, request->call.operation, request->sequence, status, error);
    move_to(&queue->spare, request);
    return status;
}

muster_status muster_request_wait_all(muster_request *const *requests, size_t count,
                                      muster_error *error)
{
    if (requests == NULL && count > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "wait: the list of requests is NULL");
    muster_status first = MUSTER_OK;
    for (size_t i = 0; i < count; i++) {
        const muster_status status =
            requests[i] != NULL
                ? muster_request_wait(requests[i], first == MUSTER_OK ? error : NULL)
                : MUSTER_OK;
        first = first != MUSTER_OK ? first : status;
    }
    return first;
}
