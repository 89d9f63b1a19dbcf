#include "client/python/native/messages.h"

#include "client/python/native/arrays.h"
#include "client/python/native/comm.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/request.h"
#include "client/python/native/request_type.h"

enum kind {
    KIND_RECEIVE,
    KIND_SEND,
    KIND_RECEIVE_UP_TO /* Also accepts a message that is shorter than the buffer. */
};

/* `peer` is NULL for any rank. */
static muster_status start(struct request *request, int kind, const int32_t *peer, int32_t tag,
                           muster_error *error)
{
    muster_comm *comm = request->comm->handle;
    const struct array *array = &request->arrays[0];
    muster_received *received = &request->received;
    received->from = peer != NULL ? *peer : -1;
    if (kind == KIND_RECEIVE_UP_TO)
        return muster_start_receive_up_to(comm, array->view.buf, array->count, array->dtype,
                                          received->from, tag, received, &request->handle, error);
    if (peer == NULL)
        return muster_start_receive_any(comm, array->view.buf, array->count, array->dtype, tag,
                                        &received->from, &request->handle, error);
    return kind == KIND_SEND
               ? muster_start_send(comm, array->view.buf, array->count, array->dtype, *peer, tag,
                                   &request->handle, error)
               : muster_start_receive(comm, array->view.buf, array->count, array->dtype, *peer, tag,
                                      &request->handle, error);
}

PyObject *message_start(struct comm *self, PyObject *arguments)
{
    int kind;
    PyObject *data, *rank, *dtype;
    int32_t peer = 0;
    int32_t tag;
    if (!PyArg_ParseTuple(arguments, "iOOiO", &kind, &data, &rank, &tag, &dtype))
        return NULL;
    const bool is_send = kind == KIND_SEND;
    const bool is_open = !is_send && rank == Py_None;
    if ((!is_open && !PyArg_Parse(rank, "i", &peer)) || !comm_enter(self, false))
        return NULL;
    struct request *request = request_new(self);
    muster_error error;
    muster_status status = MUSTER_OK;
    if (request != NULL &&
        array_take(&request->arrays[0], data, is_send ? "data" : "out", !is_send, dtype))
        status = start(request, kind, is_open ? NULL : &peer, tag, &error);
    if (request != NULL)
        (request->handle != NULL ? request_note_copies : request_drop)(request);
    if (!comm_leave(self, false, status, &error))
        Py_CLEAR(request);
    return (PyObject *)request;
}
