#include "client/comm/collective_queue.h"

#include <stdlib.h>

#include "client/comm/call.h"
#include "client/comm/comm.h"
#include "client/comm/progress.h"
#include "common/base/list.h"
#include "common/base/sized_struct.h"
#include "common/base/thread.h"

struct collective_queue {
    muster_comm *comm;
    pthread_t thread;
    pthread_mutex_t *mutex;
    pthread_cond_t has_work;
    struct list pending; /* The first of these requests is running. */
    atomic_bool is_idle;
    bool is_closing;
};

/* Returns the next request, or NULL once the queue is closing and empty. */
static muster_request *await_work(struct collective_queue *queue)
{
    pthread_mutex_lock(queue->mutex);
    while (queue->pending.count == 0 && !queue->is_closing)
        pthread_cond_wait(&queue->has_work, queue->mutex);
    muster_request *request = list_first(&queue->pending);
    pthread_mutex_unlock(queue->mutex);
    return request;
}

static void *run_requests(void *context)
{
    struct collective_queue *queue = context;
    for (muster_request *request; (request = await_work(queue)) != NULL;) {
        muster_error error = {0};
        const muster_status status = request->has_begun ? progress_resume(queue->comm)
                                                        : progress_run(queue->comm, &request->call,
                                                                       request->sequence, false);
        if (status != MUSTER_OK)
            error = queue->comm->failure;
        pthread_mutex_lock(queue->mutex);
        list_remove(&request->in_runner);
        const bool is_last = queue->pending.count == 0;
        pthread_mutex_unlock(queue->mutex);
        request_end(request, error.status != MUSTER_OK ? &error : NULL);
        if (!is_last)
            continue;

        pthread_mutex_lock(queue->mutex);
        queue->is_idle = queue->pending.count == 0;
        pthread_cond_broadcast(&queue->comm->requests->has_ended);
        pthread_mutex_unlock(queue->mutex);
    }
    return NULL;
}

static muster_status collective_queue_new(muster_comm *comm, muster_error *error)
{
    struct collective_queue *queue = calloc(1, sizeof *queue);
    if (queue == NULL)
        return error_no_memory(error);
    queue->comm = comm;
    queue->mutex = &comm->requests->mutex;
    queue->is_idle = true;
    thread_condition_init(&queue->has_work);
    const muster_status status =
        thread_start(&queue->thread, "muster-requests", run_requests, queue, error);
    if (status == MUSTER_OK)
        comm->queue = queue;
    else
        free(queue);
    return status;
}

bool collective_queue_is_busy(const struct collective_queue *queue)
{
    return queue != NULL && !queue->is_idle;
}

muster_status collective_queue_drain(muster_comm *comm, muster_error *error)
{
    return request_pool_await(comm->requests, &comm->queue->is_idle, error);
}

void collective_queue_free(struct collective_queue *queue)
{
    if (queue == NULL)
        return;
    pthread_mutex_lock(queue->mutex);
    queue->is_closing = true;
    pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(queue->mutex);
    pthread_join(queue->thread, NULL);
    pthread_cond_destroy(&queue->has_work);
    free(queue);
}

static muster_status enqueue(muster_comm *comm, const muster_collective *collective, bool is_inline,
                             muster_request *request, muster_error *error)
{
    muster_status status = comm->queue == NULL ? collective_queue_new(comm, error) : MUSTER_OK;
    if (status != MUSTER_OK)
        return status;
    request->sequence = comm->call_count;
    status = call_prepare(comm, collective, &request->offsets, &request->call, error);
    if (status != MUSTER_OK)
        return status;

    struct collective_queue *queue = comm->queue;
    request->has_begun = is_inline && !collective_queue_is_busy(queue);
    if (request->has_begun &&
        progress_run_briefly(comm, &request->call, request->sequence, &status)) {
        request_end(request, status != MUSTER_OK ? &comm->failure : NULL);
        return MUSTER_OK;
    }
    pthread_mutex_lock(queue->mutex);
    list_append(&queue->pending, &request->in_runner, request);
    queue->is_idle = false;
    pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(queue->mutex);
    return MUSTER_OK;
}

static muster_status start(muster_comm *comm, const muster_collective *stated, bool is_inline,
                           muster_request **out, muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    const uint64_t sequence = comm != NULL ? comm_number_call(comm) : 0;
    if (comm == NULL || stated == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "start a call: an argument is NULL");
    muster_collective collective;
    muster_request *request = NULL;

    muster_status status =
        options_copy(&collective, sizeof collective, stated, "muster_collective", error);
    if (status == MUSTER_OK)
        status = request_take(comm, &request, error);
    if (status == MUSTER_OK)
        status = enqueue(comm, &collective, is_inline, request, error);
    if (status == MUSTER_OK)
        *out = request;
    else if (request != NULL)
        request_give_back(request);
    return comm_name_call(comm, collective.operation, sequence, status, error);
}

muster_status muster_start(muster_comm *comm, const muster_collective *collective,
                           muster_request **out, muster_error *error)
{
    return start(comm, collective, false, out, error);
}

muster_status muster_start_inline(muster_comm *comm, const muster_collective *collective,
                                  muster_request **out, muster_error *error)
{
    return start(comm, collective, true, out, error);
}
