/* The public calls for tagged messages. */
#include <muster/message.h>

#include "client/comm/comm.h"
#include "client/comm/p2p_engine.h"
#include "client/executor/header.h"
#include "client/mesh/mesh.h"
#include "client/p2p/p2p_message.h"
#include "common/tensor/dtype.h"

static muster_status check(const muster_comm *comm, const void *data, size_t count,
                           muster_dtype dtype, int32_t peer, int32_t tag, muster_error *error)
{
    if (dtype_size(dtype) == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "dtype is %d, which is no type", dtype);
    if (peer < 0 || peer >= mesh_size(comm->mesh))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "rank is %d, but the ranks are 0 to %d",
                         peer, mesh_size(comm->mesh) - 1);
    if (tag < 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "tag is %d; it must not be negative", tag);
    if (count > PTRDIFF_MAX / dtype_size(dtype) || (count > 0 && data == NULL))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "count is %zu, which %s", count,
                         data == NULL ? "NULL cannot hold" : "no buffer can hold");
    return MUSTER_OK;
}

/* The caller has set the message's direction, its data, and where a receive's results go. This sets
 * the rest. */
static muster_status start_message(muster_comm *comm, struct p2p_message message, size_t count,
                                   muster_dtype dtype, int32_t peer, int32_t tag,
                                   muster_request **out, muster_error *error)
{
    const char *verb = message.is_send ? "send" : "receive";
    if (out != NULL)
        *out = NULL;
    if (comm == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s: an argument is NULL", verb);
    message.peer = (uint32_t)(message.source != NULL ? mesh_size(comm->mesh) : peer);
    message.header = (struct header){.count = count,
                                     .root = tag,
                                     .operation = HEADER_TAGGED,
                                     .dtype = header_dtype(dtype),
                                     .length = count * dtype_size(dtype)};
    muster_status status = check(comm, message.data, count, dtype, peer, tag, error);
    if (status == MUSTER_OK)
        status = p2p_engine_start(comm, &message, out, error);
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "%s in group \"%s\"", verb, mesh_key(comm->mesh));
}

static muster_status start(muster_comm *comm, bool is_send, const void *data, size_t count,
                           muster_dtype dtype, int32_t peer, int32_t tag, muster_request **out,
                           muster_error *error)
{
    const struct p2p_message message = {.is_send = is_send, .data = (uint8_t *)data};
    return start_message(comm, message, count, dtype, peer, tag, out, error);
}

muster_status muster_start_receive_any(muster_comm *comm, void *out, size_t count,
                                       muster_dtype dtype, int32_t tag, int32_t *from,
                                       muster_request **request, muster_error *error)
{
    const struct p2p_message message = {.data = out, .source = from};
    return start_message(from != NULL ? comm : NULL, message, count, dtype, 0, tag, request, error);
}

muster_status muster_start_receive_up_to(muster_comm *comm, void *out, size_t count,
                                         muster_dtype dtype, int32_t from, int32_t tag,
                                         muster_received *received, muster_request **request,
                                         muster_error *error)
{
    struct p2p_message message = {.data = out};
    if (received != NULL) {
        received->from = from;
        message.source = from == -1 ? &received->from : NULL;
        message.count = &received->count;
    }
    return start_message(received != NULL ? comm : NULL, message, count, dtype,
                         from == -1 ? 0 : from, tag, request, error);
}

muster_status muster_start_send(muster_comm *comm, const void *in, size_t count, muster_dtype dtype,
                                int32_t to, int32_t tag, muster_request **request,
                                muster_error *error)
{
    return start(comm, true, in, count, dtype, to, tag, request, error);
}

muster_status muster_start_receive(muster_comm *comm, void *out, size_t count, muster_dtype dtype,
                                   int32_t from, int32_t tag, muster_request **request,
                                   muster_error *error)
{
    return start(comm, false, out, count, dtype, from, tag, request, error);
}

muster_status muster_send(muster_comm *comm, const void *in, size_t count, muster_dtype dtype,
                          int32_t to, int32_t tag, muster_error *error)
{
    muster_request *request;
    const muster_status status = start(comm, true, in, count, dtype, to, tag, &request, error);
    return status == MUSTER_OK ? muster_request_wait(request, error) : status;
}

muster_status muster_receive(muster_comm *comm, void *out, size_t count, muster_dtype dtype,
                             int32_t from, int32_t tag, muster_error *error)
{
    muster_request *request;
    const muster_status status = start(comm, false, out, count, dtype, from, tag, &request, error);
    return status == MUSTER_OK ? muster_request_wait(request, error) : status;
}

muster_status muster_send_receive(muster_comm *comm, const void *in, int32_t to, void *out,
                                  int32_t from, size_t count, muster_dtype dtype, int32_t tag,
                                  muster_error *error)
{
    if (comm == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "send and receive: the communicator is NULL");
    const size_t distance = (uintptr_t)in > (uintptr_t)out ? (uintptr_t)in - (uintptr_t)out
                                                           : (uintptr_t)out - (uintptr_t)in;
    muster_status status = to != -1 ? check(comm, in, count, dtype, to, tag, error) : MUSTER_OK;
    if (status == MUSTER_OK && to != -1 && from != -1 && distance < count * dtype_size(dtype))
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "in and out overlap");
    if (status != MUSTER_OK)
        return error_wrap(error, status, "send and receive in group \"%s\"", mesh_key(comm->mesh));

    muster_request *requests[2] = {NULL, NULL};
    if (from != -1)
        status = start(comm, false, out, count, dtype, from, tag, &requests[0], error);
    if (status == MUSTER_OK && to != -1)
        status = start(comm, true, in, count, dtype, to, tag, &requests[1], error);
    /* The receive cannot be cancelled, yet its buffer must be free when we return. Aborting ends
     * it. */
    if (status != MUSTER_OK && requests[0] != NULL)
        muster_comm_abort(comm, "it could not start a send");
    const muster_status waited =
        muster_request_wait_all(requests, COUNT_OF(requests), status == MUSTER_OK ? error : NULL);
    return status != MUSTER_OK ? status : waited;
}
