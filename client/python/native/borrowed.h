/* A Python buffer over bytes at an address, which keeps their owner alive. It serves the library's
 * models, and PyTorch's tensors: asking a tensor for a NumPy array would stop its storage from ever
 * being resized. */
#pragma once

#include "client/python/native/cpython.h"

extern PyTypeObject borrowed_type;

PyObject *borrowed_new(PyObject *owner, void *address, Py_ssize_t size);

/* Implements _native.borrow(owner, address, size). */
PyObject *borrow(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
