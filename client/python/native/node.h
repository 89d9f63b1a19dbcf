/* The lifetime of a node object. The library's node is freed once the object has been closed and
 * its last call has returned, so another thread may close it. node_type.c has the methods. */
#pragma once

#include "client/python/native/cpython.h"

/* The GIL guards every field that is not atomic. */
struct py_node {
    PyObject ob_base;
    muster_node *handle;
    int calls; /* Calls in progress, and clients that need the node. */
    atomic_bool is_closed;
    atomic_bool is_exiting; /* The interpreter has gone, so no callback may use it. */
};

/* Begins a call, or raises and returns false if the node is closed. */
bool py_node_enter(struct py_node *self);

/* Ends a call, and raises its error if it failed. Returns false if an exception is set. */
bool py_node_leave(struct py_node *self, muster_status status, const muster_error *error);

#define NODE_CALL(self, call) GUARDED_CALL(py_node, self, call)

PyObject *py_node_close(struct py_node *self, PyObject *nothing);
void py_node_dealloc(struct py_node *self);
