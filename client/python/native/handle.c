#include "client/python/native/handle.h"

#include <unistd.h>

#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"
#include "client/python/native/node.h"

/* The handle that this thread is in a call on. */
static _Thread_local const struct py_handle *calling;

/* Python runs signal handlers on the main thread alone, so other threads need not take the GIL.
 * What a handler raises stays set, and the call that was waiting raises it. */
int is_interrupted(void *context)
{
    const struct py_node *node = context;
    const struct py_handle *handle = calling;
    if ((node != NULL && node->is_closed) || (handle != NULL && handle->is_closed))
        return true;
    if (gettid() != getpid() || (node != NULL && node->is_exiting))
        return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    calling = NULL; /* A signal handler may make calls of its own. */
    const bool has_raised = PyErr_Occurred() != NULL || PyErr_CheckSignals() != 0;
    calling = handle;
    PyGILState_Release(state);
    return has_raised;
}

struct py_handle *py_handle_new(PyTypeObject *type, void (*destroy)(void *), struct py_node *node)
{
    struct py_handle *self = (struct py_handle *)PyType_GenericAlloc(type, 0);
    if (self == NULL || (node != NULL && !py_node_enter(node))) {
        Py_XDECREF(self);
        return NULL;
    }
    self->destroy = destroy;
    self->node = (struct py_node *)Py_XNewRef(node);
    return self;
}

static void free_if_unused(struct py_handle *self)
{
    if (!self->is_closed || self->is_busy)
        return;
    void *pointer = self->pointer;
    struct py_node *node = self->node;
    self->pointer = NULL;
    self->node = NULL;
    if (pointer != NULL)
        RELEASED(self->destroy(pointer));
    if (node != NULL)
        py_node_leave(node, MUSTER_OK, NULL);
    Py_XDECREF(node);
}

bool py_handle_enter(struct py_handle *self)
{
    static const muster_error closed = {
        .status = MUSTER_FAILED_PRECONDITION, .rank = -1, .message = "the client is closed"};
    static const muster_error busy = {
        .status = MUSTER_FAILED_PRECONDITION,
        .rank = -1,
        .message = "another call on this client is under way; it takes one at a "
                   "time"};
    if (self->is_closed || self->is_busy) {
        raise_error(self->is_closed ? &closed : &busy);
        return false;
    }
    self->is_busy = true;
    calling = self;
    return true;
}

bool py_handle_leave(struct py_handle *self, muster_status status, const muster_error *error)
{
    calling = NULL;
    self->is_busy = false;
    free_if_unused(self);
    return succeeded(status, error);
}

PyObject *py_handle_close(struct py_handle *self, PyObject *nothing)
{
    (void)nothing;
    self->is_closed = true;
    free_if_unused(self);
    return none_if(PyErr_Occurred() == NULL);
}

void py_handle_dealloc(struct py_handle *self)
{
    self->is_closed = true;
    free_if_unused(self);
    PyObject_Free(self);
}
