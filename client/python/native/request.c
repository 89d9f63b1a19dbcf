#include "client/python/native/request.h"

#include <sys/eventfd.h>

#include "client/python/native/arrays.h"
#include "client/python/native/comm_data.h"

void request_signal_end(void *context)
{
    struct request *request = context;
    request->has_ended = true;
    eventfd_write(request->comm->completion_fd, 1);
}

void request_drop(struct request *request)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    /* NumPy may let other threads run while it copies results back. Until it is done, they must see
     * the call as still running. */
    request->is_waited_for = true;
    array_release(&request->arrays[0]);
    array_release(&request->arrays[1]);
    request->is_waited_for = false;
    request->handle = NULL;
    request->comm->copying -= request->is_copying;
    request->is_copying = false;
    if (request->is_watched_late)
        request_signal_end(request);
    PySet_Discard(request->comm->requests, (PyObject *)request);
    PyErr_Restore(type, value, traceback);
}

void request_note_copies(struct request *request)
{
    request->is_copying = request->arrays[0].strided != NULL || request->arrays[1].strided != NULL;
    request->comm->copying += request->is_copying;
}

/* Drops the requests that have ended, or all of them if the communicator has been freed. */
static void sweep(struct comm *comm, bool is_freed)
{
    static const muster_error closed = {
        .status = MUSTER_FAILED_PRECONDITION,
        .rank = -1,
        .message = "the communicator was closed before the call had ended"};
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *list = PySequence_List(comm->requests);
    if (list == NULL)
        PyErr_WriteUnraisable(NULL);
    for (Py_ssize_t i = 0; list != NULL && i < PyList_GET_SIZE(list); i++) {
        struct request *request = (struct request *)PyList_GET_ITEM(list, i);
        if (request->handle == NULL || request->is_waited_for)
            continue;
        if (is_freed)
            request->error = closed;
        else if (muster_request_test(request->handle))
            muster_request_wait(request->handle, &request->error);
        else
            continue;
        request_drop(request);
    }
    Py_XDECREF(list);
    PyErr_Restore(type, value, traceback);
}

void requests_collect(struct comm *comm)
{
    sweep(comm, false);
}

void requests_abandon(struct comm *comm)
{
    sweep(comm, true);
}
