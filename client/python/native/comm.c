#include "client/python/native/comm.h"

#include <unistd.h>

#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"
#include "client/python/native/reduction_data.h"
#include "client/python/native/request.h"

static void free_if_unused(struct comm *self)
{
    if (!self->is_closed || self->calls > 0 || self->handle == NULL)
        return;
    self->calls++;
    requests_collect(self);
    muster_comm *handle = self->handle;
    self->handle = NULL;
    RELEASED(muster_cuda_free(self->cuda));
    RELEASED(muster_comm_free(handle));
    requests_abandon(self);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(self->reductions); i++) {
        struct reduction *reduction = (struct reduction *)PyList_GET_ITEM(self->reductions, i);
        reduction->comm = NULL;
        Py_CLEAR(reduction->function);
    }
    self->calls--;
}

bool comm_enter(struct comm *self, bool is_exclusive)
{
    static const muster_error closed = {
        .status = MUSTER_FAILED_PRECONDITION, .rank = -1, .message = "the communicator is closed"};
    static const muster_error busy = {
        .status = MUSTER_FAILED_PRECONDITION,
        .rank = -1,
        .message = "another call on this communicator is under way; give each "
                   "thread a communicator of its own"};
    if (self->is_closed || (is_exclusive && self->is_busy)) {
        raise_error(self->is_closed ? &closed : &busy);
        return false;
    }
    self->is_busy |= is_exclusive;
    self->calls++;
    return true;
}

PyObject *comm_raise(struct comm *self, const muster_error *error)
{
    raise_error(error);
    if (self->exception == NULL)
        return NULL;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyException_SetCause(value, Py_NewRef(self->exception));
    PyErr_Restore(type, value, traceback);
    return NULL;
}

bool comm_leave(struct comm *self, bool is_exclusive, muster_status status,
                const muster_error *error)
{
    self->is_busy &= !is_exclusive;
    self->calls--;
    if (self->is_closed) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        free_if_unused(self);
        PyErr_Restore(type, value, traceback);
    }
    if (status != MUSTER_OK && PyErr_Occurred() == NULL)
        comm_raise(self, error);
    return PyErr_Occurred() == NULL;
}

PyObject *py_comm_close(struct comm *self, PyObject *nothing)
{
    (void)nothing;
    const bool is_in_use = self->calls > 0;
    if (!self->is_closed && comm_enter(self, false)) {
        self->is_closed = true;
        if (is_in_use)
            RELEASED(muster_comm_abort(self->handle, "it closed the communicator during a call"));
        comm_leave(self, false, MUSTER_OK, NULL);
    }
    Py_RETURN_NONE;
}

void py_comm_dealloc(struct comm *self)
{
    self->is_closed = true;
    free_if_unused(self);
    if (self->completion_fd >= 0)
        close(self->completion_fd);
    Py_XDECREF(self->requests);
    Py_XDECREF(self->reductions);
    Py_XDECREF(self->exception);
    Py_XDECREF(self->node);
    PyObject_Free(self);
}
