#include "client/python/native/request_type.h"

#include <sys/eventfd.h>
#include <time.h>

#include "client/python/native/comm.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"
#include "client/python/native/request.h"

enum {
    MOST_UNCOLLECTED = 1023, /* One short of the library's limit. */
    FIRST_PAUSE_NS = 20000,
    LONGEST_PAUSE_NS = 2000000
};

/* A longer gap between two polls means that the process was suspended, as by Ctrl-Z, and does not
 * count towards a timeout. */
static const double longest_gap_s = 0.25;

struct request *request_new(struct comm *comm)
{
    /* A program need not wait for a request that it knows to have ended, so collect ended requests
     * before the set reaches the library's limit. */
    if (PySet_GET_SIZE(comm->requests) > comm->collect_at) {
        requests_collect(comm);
        const Py_ssize_t running = PySet_GET_SIZE(comm->requests);
        comm->collect_at = Py_MIN(2 * running, (running + MOST_UNCOLLECTED) / 2);
    }
    struct request *self = (struct request *)PyType_GenericAlloc(&request_type, 0);
    if (self == NULL)
        return NULL;
    self->comm = (struct comm *)Py_NewRef(comm);
    self->received.from = -1;
    if (PySet_Add(comm->requests, (PyObject *)self) < 0)
        Py_CLEAR(self);
    return self;
}

static void request_dealloc(struct request *self)
{
    Py_XDECREF(self->comm);
    PyObject_Free(self);
}

/* Whether this thread may use the library's handle. It may not while another thread waits for the
 * handle or frees its communicator. */
static bool is_ours(const struct request *self)
{
    return self->handle != NULL && !self->is_waited_for && !self->comm->is_closed;
}

static void finish(struct request *self)
{
    comm_enter(self->comm, false);
    self->is_waited_for = true;
    RELEASED(muster_request_wait(self->handle, &self->error));
    request_drop(self);
    /* If this collective has ended, so have the earlier ones, so write their strided results back
     * now. */
    if (self->comm->copying > 0)
        requests_collect(self->comm);
    comm_leave(self->comm, false, MUSTER_OK, NULL);
}

static PyObject *request_test(struct request *self, PyObject *nothing)
{
    (void)nothing;
    if (is_ours(self) && muster_request_test(self->handle))
        finish(self);
    return PyBool_FromLong(self->handle == NULL);
}

/* Returns the communicator's eventfd, which is written to when the request has ended. */
static PyObject *request_watch(struct request *self, PyObject *nothing)
{
    (void)nothing;
    struct comm *comm = self->comm;
    if (comm->completion_fd < 0 &&
        (comm->completion_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (self->handle == NULL)
        request_signal_end(self);
    else if (is_ours(self))
        muster_request_on_end(self->handle, request_signal_end, self);
    else
        self->is_watched_late = true;
    return PyLong_FromLong(comm->completion_fd);
}

static PyObject *request_has_ended(struct request *self, PyObject *nothing)
{
    (void)nothing;
    return PyBool_FromLong(self->has_ended);
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Implements Request.wait. Returns the rank at a message's other end, -1 for a collective, or None
 * if the time ran out. muster_request_wait has no timeout and allows only one thread, so this polls
 * if there is a timeout or another thread is waiting. */
static PyObject *request_wait(struct request *self, PyObject *timeout)
{
    const double limit_s = timeout != Py_None ? PyFloat_AsDouble(timeout) : 0;
    double looked_s = timeout != Py_None ? now_s() : 0;
    double waited_s = 0;
    for (long pause_ns = FIRST_PAUSE_NS; self->handle != NULL && PyErr_Occurred() == NULL;
         pause_ns = Py_MIN(2 * pause_ns, LONGEST_PAUSE_NS)) {
        if (timeout != Py_None) {
            const double gap_s = now_s() - looked_s;
            looked_s += gap_s;
            waited_s += Py_MIN(gap_s, longest_gap_s);
        }
        if (is_ours(self) && (timeout == Py_None || muster_request_test(self->handle)))
            finish(self);
        else if (timeout != Py_None && !(waited_s < limit_s))
            Py_RETURN_NONE;
        else if (PyErr_CheckSignals() == 0)
            RELEASED(nanosleep(&(struct timespec){0, pause_ns}, NULL));
    }
    if (PyErr_Occurred() != NULL)
        return NULL;
    return self->error.status == MUSTER_OK ? PyLong_FromLong(self->received.from)
                                           : comm_raise(self->comm, &self->error);
}

static PyMethodDef methods[] = {{"test", METHOD(request_test), METH_NOARGS},
                                {"wait", METHOD(request_wait), METH_O},
                                {"watch", METHOD(request_watch), METH_NOARGS},
                                {"has_ended", METHOD(request_has_ended), METH_NOARGS},
                                {NULL}};

PyTypeObject request_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Request",
                             sizeof(struct request), .tp_dealloc = (destructor)request_dealloc,
                             .tp_flags = Py_TPFLAGS_DEFAULT, .tp_methods = methods};
