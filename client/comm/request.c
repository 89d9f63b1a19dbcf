#include "client/comm/request.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/thread.h"

static struct requests *requests_new(muster_comm *comm)
{
    struct requests *requests = calloc(1, sizeof *requests);
    if (requests != NULL) {
        requests->comm = comm;
        requests->awaited_to = requests->awaited_from = -1;
        pthread_mutex_init(&requests->mutex, NULL);
        thread_condition_init(&requests->has_ended);
    }
    return requests;
}

void requests_free(struct requests *requests)
{
    if (requests == NULL)
        return;
    muster_request *request;
    while ((request = list_pop(&requests->taken)) != NULL ||
           (request = list_pop(&requests->spare)) != NULL) {
        free(request->layout.starts);
        free(request);
    }
    pthread_cond_destroy(&requests->has_ended);
    pthread_mutex_destroy(&requests->mutex);
    free(requests);
}

bool requests_are_running(const struct requests *requests)
{
    return requests != NULL && requests->running > 0;
}

muster_status request_take(muster_comm *comm, muster_request **out, muster_error *error)
{
    const muster_status status = node_check_fork(comm->node, error);
    if (status != MUSTER_OK)
        return status;
    if (comm->requests == NULL && (comm->requests = requests_new(comm)) == NULL)
        return error_no_memory(error);

    struct requests *requests = comm->requests;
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
    requests->running++;
    *out = request;
    return MUSTER_OK;
}

void request_give_back(muster_request *request)
{
    struct requests *requests = request->requests;
    requests->running -= !request->has_ended;
    pthread_mutex_lock(&requests->mutex);
    list_append(&requests->spare, &request->in_requests, request);
    pthread_mutex_unlock(&requests->mutex);
}

void request_end(muster_request *request, const muster_error *error)
{
    struct requests *requests = request->requests;
    request->error.status = MUSTER_OK;
    if (error != NULL)
        request->error = *error;
    pthread_mutex_lock(&requests->mutex);
    requests->running--;
    request->has_ended = true;
    pthread_cond_broadcast(&requests->has_ended);
    pthread_mutex_unlock(&requests->mutex);
}

muster_status requests_await(struct requests *requests, const atomic_bool *flag,
                             muster_error *error)
{
    muster_status status = MUSTER_OK;
    requests->is_program_waiting = true;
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
    requests->is_program_waiting = false;
    return status;
}

int muster_request_test(const muster_request *request)
{
    return request == NULL || request->has_ended ||
           node_check_fork(request->requests->comm->node, NULL) != MUSTER_OK;
}

static muster_status await_request(muster_request *request, muster_error *error)
{
    struct requests *requests = request->requests;
    atomic_int *awaited =
        request->message.is_send ? &requests->awaited_to : &requests->awaited_from;
    if (request->sequence == 0)
        *awaited = (int)request->message.peer;
    requests->awaited = request;
    const muster_status status = requests_await(requests, &request->has_ended, error);
    requests->awaited = NULL;
    if (request->sequence == 0)
        *awaited = -1;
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

    const struct message *message = &request->message;
    if (!request->has_ended)
        status = await_request(request, error);
    if (status == MUSTER_OK && request->error.status != MUSTER_OK) {
        status = error_copy(error, &request->error);
        comm->mesh->has_shown_failure = true;
    }
    if (request->sequence != 0)
        comm_name_call(comm, request->call.operation, request->sequence, status, error);
    else if (status != MUSTER_OK && message->source != NULL)
        error_prepend(error, "receive from any rank with tag %d in group \"%s\"",
                      message->header.root, comm->mesh->key);
    else if (status != MUSTER_OK)
        error_prepend(error, "%s rank %u with tag %d in group \"%s\"",
                      message->is_send ? "send to" : "receive from", message->peer,
                      message->header.root, comm->mesh->key);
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
