#include "client/python/native/node.h"

#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"

static void free_if_unused(struct py_node *self)
{
    muster_node *handle = self->handle;
    if (!self->is_closed || self->calls > 0 || handle == NULL)
        return;
    self->handle = NULL;
    RELEASED(muster_node_free(handle));
}

bool py_node_enter(struct py_node *self)
{
    if (self->is_closed) {
        raise_error(&(muster_error){
            .status = MUSTER_FAILED_PRECONDITION, .rank = -1, .message = "the node is closed"});
        return false;
    }
    self->calls++;
    return true;
}

bool py_node_leave(struct py_node *self, muster_status status, const muster_error *error)
{
    self->calls--;
    free_if_unused(self);
    return succeeded(status, error);
}

PyObject *py_node_close(struct py_node *self, PyObject *nothing)
{
    (void)nothing;
    self->is_closed = true;
    free_if_unused(self);
    Py_RETURN_NONE;
}

void py_node_dealloc(struct py_node *self)
{
    self->is_closed = true;
    free_if_unused(self);
    PyObject_Free(self);
}
