#include "client/comm/request.h"

#include <stdlib.h>

#include "client/mesh/mesh.h"
#include "client/node/node.h"
#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/stopwatch.h"
#include "common/base/thread.h"

struct request_pool *request_pool_new(muster_comm *comm)
{
    struct request_pool *requests = calloc(1, sizeof *requests);
    if (requests != NULL) {
        requests->comm = comm;
        pthread_mutex_init(&requests->mutex, NULL);
        thread_condition_init(&requests->has_ended);
    }
    return requests;
}

void request_pool_free(struct request_pool *requests)
{
    muster_request *request;
    while ((request = list_pop(&requests->taken)) != NULL ||
           (request = list_pop(&requests->spare)) != NULL) {
        free(request->offsets.starts);
        free(request);
    }
    pthread_cond_destroy(&requests->has_ended);
    pthread_mutex_destroy(&requests->mutex);
    free(requests);
}

muster_status request_take(muster_comm *comm, muster_request **out, muster_error *error)
{
    const muster_status status = node_check_fork(comm->node, error);
    if (status != MUSTER_OK)
        return status;

    struct request_pool *requests = comm->requests;
    pthread_mutex_lock(&requests->mutex);
    const bool is_full = requests->taken.count >= LIMIT_QUEUED_CALLS;
    muster_request *request = NULL;
    if (!is_full && (request = list_first(&requests->spare)) == NULL)
        request = calloc(1, sizeof *request);
    if (request != NULL)
        list_append(&requests->taken, &request->in_requests, request);
    pthread_mutex_unlock(&requests->mutex);
    if (is_full)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the limit of %d requests have not been waited for", LIMIT_QUEUED_CALLS);
    if (request == NULL)
        return error_no_memory(error);

    request->requests = requests;
    request->sequence = 0;
    request->has_ended = false;
    request->ended = NULL;
    requests->running++;
    *out = request;
    return MUSTER_OK;
}

void request_give_back(muster_request *request)
{
    struct request_pool *requests = request->requests;
    requests->running -= !request->has_ended;
    pthread_mutex_lock(&requests->mutex);
    list_append(&requests->spare, &request->in_requests, request);
    pthread_mutex_unlock(&requests->mutex);
}

void request_end(muster_request *request, const muster_error *error)
{
    struct request_pool *requests = request->requests;
    request->error.status = MUSTER_OK;
    if (error != NULL)
        request->error = *error;
    pthread_mutex_lock(&requests->mutex);
    requests->running--;
    request->has_ended = true;
    /* The callback runs under the mutex. Releasing the request takes that too, so its wait cannot
     * return before the callback has. */
    if (request->ended != NULL)
        request->ended(request->ended_context);
    pthread_cond_broadcast(&requests->has_ended);
    pthread_mutex_unlock(&requests->mutex);
}

muster_status request_pool_await(struct request_pool *requests, const atomic_bool *flag,
                                 muster_error *error)
{
    muster_status status = MUSTER_OK;
    requests->waiting_threads++;
    while (!*flag) {
        const int64_t poll_ms = clock_now_ms() + INTERRUPT_POLL_MS;
        pthread_mutex_lock(&requests->mutex);
        while (!*flag && thread_condition_wait(&requests->has_ended, &requests->mutex, poll_ms))
            continue;
        pthread_mutex_unlock(&requests->mutex);
        if (!*flag && status == MUSTER_OK &&
            (status = node_check_interrupt(requests->comm->node, error)) != MUSTER_OK)
            muster_comm_abort(requests->comm, "its call was interrupted");
    }
    requests->waiting_threads--;
    return status;
}

int muster_request_test(const muster_request *request)
{
    return request == NULL || request->has_ended ||
           node_check_fork(request->requests->comm->node, NULL) != MUSTER_OK;
}

void muster_request_on_end(muster_request *request, void (*ended)(void *context), void *context)
{
    if (request == NULL)
        return;
    struct request_pool *requests = request->requests;
    /* In a forked child, every request counts as ended, and the mutex may be held for ever. */
    bool has_ended = muster_request_test(request);
    if (!has_ended) {
        pthread_mutex_lock(&requests->mutex);
        has_ended = request->has_ended;
        request->ended = ended;
        request->ended_context = context;
        pthread_mutex_unlock(&requests->mutex);
    }
    if (has_ended && ended != NULL)
        ended(context);
}

/* A message's op timeout runs only while it is in the list of those that are awaited. */
static muster_status await_message(muster_request *request, muster_error *error)
{
    struct request_pool *requests = request->requests;
    pthread_mutex_lock(&requests->mutex);
    list_append(&requests->awaited_messages, &request->in_awaited, request);
    request->is_awaited = true;
    request->message.waited = stopwatch_start(clock_now_ns());
    request->message.last_prior_number = requests->message_count;
    pthread_mutex_unlock(&requests->mutex);
    const muster_status status = request_pool_await(requests, &request->has_ended, error);
    pthread_mutex_lock(&requests->mutex);
    list_remove(&request->in_awaited);
    request->is_awaited = false;
    pthread_mutex_unlock(&requests->mutex);
    return status;
}

muster_status muster_request_wait(muster_request *request, muster_error *error)
{
    if (request == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "wait: the request is NULL");
    const muster_comm *comm = request->requests->comm;
    muster_status status = node_check_fork(comm->node, error);
    if (status != MUSTER_OK)
        return status;

    const struct p2p_message *message = &request->message;
    if (!request->has_ended)
        status = request->sequence == 0
                     ? await_message(request, error)
                     : request_pool_await(comm->requests, &request->has_ended, error);
    if (status == MUSTER_OK && request->error.status != MUSTER_OK) {
        status = error_copy(error, &request->error);
        mesh_note_failure_shown(comm->mesh);
    }
    if (request->sequence != 0)
        comm_name_call(comm, request->call.operation, request->sequence, status, error);
    else if (status != MUSTER_OK && message->source != NULL)
        error_prepend(error, "receive from any rank with tag %d in group \"%s\"",
                      message->header.root, mesh_key(comm->mesh));
    else if (status != MUSTER_OK)
        error_prepend(error, "%s rank %u with tag %d in group \"%s\"",
                      message->is_send ? "send to" : "receive from", message->peer,
                      message->header.root, mesh_key(comm->mesh));
    request_give_back(request);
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
