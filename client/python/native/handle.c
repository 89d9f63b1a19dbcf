/* What the library takes from one thread at a time: a federated client, or a parameter client. */
#include "native.h"

#include <unistd.h>

/* The handle that this thread is in a call on. */
static _Thread_local const struct handle *calling;

/* Python runs signal handlers on the main thread alone, so no other needs the GIL. What a handler
 * raises stays set, and the call that was waiting raises it. */
int is_interrupted(void *context)
{
    const struct node *node = context;
    const struct handle *handle = calling;
    if ((node != NULL && node->is_closed) || (handle != NULL && handle->is_closed))
        return true;
    if (gettid() != getpid() || (node != NULL && node->is_exiting))
        return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    calling = NULL; /* A handler may make calls of its own. */
    const bool has_raised = PyErr_Occurred() != NULL || PyErr_CheckSignals() != 0;
    calling = handle;
    PyGILState_Release(state);
    return has_raised;
}

struct handle *handle_new(PyTypeObject *type, void (*destroy)(void *), struct node *node)
{
    struct handle *self = (struct handle *)PyType_GenericAlloc(type, 0);
    if (self == NULL || (node != NULL && !node_enter(node))) {
        Py_XDECREF(self);
        return NULL;
    }
    self->destroy = destroy;
    self->node = (struct node *)Py_XNewRef(node);
    return self;
}

static void free_if_unused(struct handle *self)
{
    if (!self->is_closed || self->is_busy)
        return;
    void *pointer = self->pointer;
    struct node *node = self->node;
    self->pointer = NULL;
    self->node = NULL;
    if (pointer != NULL)
        RELEASED(self->destroy(pointer));
    if (node != NULL)
        node_leave(node, MUSTER_OK, NULL);
    Py_XDECREF(node);
}

bool handle_enter(struct handle *self)
{
    static const muster_error closed = {MUSTER_FAILED_PRECONDITION, 0, -1, 0,
                                        "the client is closed"};
    static const muster_error busy = {MUSTER_FAILED_PRECONDITION, 0, -1, 0,
                                      "another call on this client is under way; it takes one at a "
                                      "time"};
    if (self->is_closed || self->is_busy) {
        raise_error(self->is_closed ? &closed : &busy);
        return false;
    }
    self->is_busy = true;
    calling = self;
    return true;
}

bool handle_leave(struct handle *self, muster_status status, const muster_error *error)
{
    calling = NULL;
    self->is_busy = false;
    free_if_unused(self);
    return succeeded(status, error);
}

PyObject *handle_close(struct handle *self, PyObject *nothing)
{
    (void)nothing;
    self->is_closed = true;
    free_if_unused(self);
    return none_if(PyErr_Occurred() == NULL);
}

void handle_dealloc(struct handle *self)
{
    self->is_closed = true;
    free_if_unused(self);
    PyObject_Free(self);
}
