/* Tagged messages. The package waits for the request where the call is to block. */
#include "native.h"

static muster_status start(struct request *request, bool is_send, const int32_t *peer, int32_t tag,
                           muster_error *error)
{
    muster_comm *comm = request->comm->handle;
    const struct array *array = &request->arrays[0];
    if (peer == NULL)
        return muster_start_receive_any(comm, array->view.buf, array->count, array->dtype, tag,
                                        &request->source, &request->handle, error);
    request->source = *peer;
    return is_send ? muster_start_send(comm, array->view.buf, array->count, array->dtype, *peer,
                                       tag, &request->handle, error)
                   : muster_start_receive(comm, array->view.buf, array->count, array->dtype, *peer,
                                          tag, &request->handle, error);
}

PyObject *message_start(struct comm *self, PyObject *arguments)
{
    int is_send;
    PyObject *data, *rank, *dtype;
    int32_t peer = 0;
    int32_t tag;
    if (!PyArg_ParseTuple(arguments, "pOOiO", &is_send, &data, &rank, &tag, &dtype))
        return NULL;
    const bool is_open = !is_send && rank == Py_None;
    if ((!is_open && !PyArg_Parse(rank, "i", &peer)) || !comm_enter(self, true))
        return NULL;
    struct request *request = request_new(self);
    muster_error error;
    muster_status status = MUSTER_OK;
    if (request != NULL &&
        array_take(&request->arrays[0], data, is_send ? "data" : "out", !is_send, dtype))
        status = start(request, is_send, is_open ? NULL : &peer, tag, &error);
    if (request != NULL && request->handle == NULL)
        request_drop(request);
    if (!comm_leave(self, true, status, &error))
        Py_CLEAR(request);
    return (PyObject *)request;
}
