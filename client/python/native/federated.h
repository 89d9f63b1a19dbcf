/* The Python type _native.Client, for federated learning. The training loop is in the package, so
 * that C never calls the user's Python code. */
#pragma once

#include "client/python/native/cpython.h"

extern PyTypeObject client_type;

PyObject *client_new(PyObject *module, PyObject *arguments, PyObject *keywords);
