/* The object behind a federated client or a parameter client, which the library lets one thread use
 * at a time. This file also has the callback by which Ctrl-C or a close interrupts any waiting
 * call. */
#pragma once

#include "client/python/native/cpython.h"
#include "client/python/native/node.h"

/* The GIL guards every field that is not atomic. */
struct py_handle {
    PyObject ob_base;
    void *pointer;
    void (*destroy)(void *pointer);
    struct py_node *node; /* NULL, or the node that must outlive this client. */
    bool is_busy;
    atomic_bool is_closed;
};

/* The library's `interrupted` callback. The context is a struct py_node or NULL. */
int is_interrupted(void *context);

/* Returns a handle whose `pointer` the caller sets, or raises and returns NULL. */
struct py_handle *py_handle_new(PyTypeObject *type, void (*destroy)(void *), struct py_node *node);

/* Begins a call, or raises and returns false if the client is closed or busy. */
bool py_handle_enter(struct py_handle *self);

/* Ends a call, and raises its error if it failed. Returns false if an exception is set. */
bool py_handle_leave(struct py_handle *self, muster_status status, const muster_error *error);

#define HANDLE_CALL(self, call) GUARDED_CALL(py_handle, self, call)

/* Closing also interrupts a call that another thread is waiting in. */
PyObject *py_handle_close(struct py_handle *self, PyObject *nothing);
void py_handle_dealloc(struct py_handle *self);
