/* The methods of _native.Comm for collectives. The C API takes a buffer's size on trust, so each
 * buffer is compared here with what the call needs. */
#pragma once

#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"

/* Implements Comm.call, which runs or starts any collective. Returns a request, or None if the call
 * has ended. */
PyObject *collective_call(struct comm *self, PyObject *const *arguments, Py_ssize_t count);

/* Counts a collective that was refused locally, so that the next call is not paired with the one
 * that the other ranks are in. */
PyObject *collective_skip(struct comm *self, PyObject *nothing);

PyObject *collective_gather_bytes(struct comm *self, PyObject *data);
PyObject *collective_sync_state(struct comm *self, PyObject *state);
PyObject *collective_resolve(struct comm *self, PyObject *arguments);
