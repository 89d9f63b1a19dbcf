/* Requests. Their communicator keeps them, and so their buffers, until they have ended. */
#include "native.h"

#include <time.h>

enum {
    MOST_UNCOLLECTED = 256,
    FIRST_PAUSE_NS = 20000,
    LONGEST_PAUSE_NS = 2000000
};

void request_drop(struct request *request)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    request->handle = NULL;
    array_release(&request->arrays[0]);
    array_release(&request->arrays[1]);
    PySet_Discard(request->comm->requests, (PyObject *)request);
    PyErr_Restore(type, value, traceback);
}

static void sweep(struct comm *comm, bool is_freed)
{
    static const muster_error closed = {MUSTER_FAILED_PRECONDITION, 0, -1, 0,
                                        "the communicator was closed before the call had ended"};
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
}

void requests_collect(struct comm *comm)
{
    sweep(comm, false);
}

void requests_abandon(struct comm *comm)
{
    sweep(comm, true);
}

struct request *request_new(struct comm *comm)
{
    /* A program need not wait for a request that it knows to have ended. */
    if (PySet_GET_SIZE(comm->requests) > comm->collect_at) {
        requests_collect(comm);
        comm->collect_at = Py_MIN(2 * PySet_GET_SIZE(comm->requests), MOST_UNCOLLECTED);
    }
    struct request *self = (struct request *)PyType_GenericAlloc(&request_type, 0);
    if (self == NULL)
        return NULL;
    self->comm = (struct comm *)Py_NewRef(comm);
    self->source = -1;
    if (PySet_Add(comm->requests, (PyObject *)self) < 0)
        Py_CLEAR(self);
    return self;
}

static void request_dealloc(struct request *self)
{
    Py_XDECREF(self->comm);
    PyObject_Free(self);
}

/* While another thread waits for the handle or frees its communicator, only that may touch it. */
static bool is_ours(const struct request *self)
{
    return self->handle != NULL && !self->is_waited_for && !self->comm->is_closed;
}

static void finish(struct request *self)
{
    comm_enter(self->comm, false);
    self->is_waited_for = true;
    RELEASED(muster_request_wait(self->handle, &self->error));
    self->is_waited_for = false;
    request_drop(self);
    comm_leave(self->comm, false, MUSTER_OK, NULL);
}

static PyObject *request_test(struct request *self, PyObject *nothing)
{
    (void)nothing;
    if (is_ours(self) && muster_request_test(self->handle))
        finish(self);
    return PyBool_FromLong(self->handle == NULL);
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Gives the rank of a message's other end, or None if the time ran out. The library's wait has no
 * limit and is for one thread, so the other cases look from time to time. */
static PyObject *request_wait(struct request *self, PyObject *timeout)
{
    const double end_s = timeout != Py_None ? now_s() + PyFloat_AsDouble(timeout) : 0;
    for (long pause_ns = FIRST_PAUSE_NS; self->handle != NULL && PyErr_Occurred() == NULL;
         pause_ns = Py_MIN(2 * pause_ns, LONGEST_PAUSE_NS)) {
        if (is_ours(self) && (timeout == Py_None || muster_request_test(self->handle)))
            finish(self);
        else if (timeout != Py_None && !(now_s() < end_s))
            Py_RETURN_NONE;
        else if (PyErr_CheckSignals() == 0)
            RELEASED(nanosleep(&(struct timespec){0, pause_ns}, NULL));
    }
    if (PyErr_Occurred() != NULL)
        return NULL;
    return self->error.status == MUSTER_OK ? PyLong_FromLong(self->source)
                                           : comm_raise(self->comm, &self->error);
}

static PyMethodDef methods[] = {
    {"test", METHOD(request_test), METH_NOARGS}, {"wait", METHOD(request_wait), METH_O}, {NULL}};

PyTypeObject request_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Request",
                             sizeof(struct request), .tp_dealloc = (destructor)request_dealloc,
                             .tp_flags = Py_TPFLAGS_DEFAULT, .tp_methods = methods};
