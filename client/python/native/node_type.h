/* The Python type _native.Node: joining a job, and the table of methods. */
#pragma once

#include "client/python/native/cpython.h"

extern PyTypeObject py_node_type;

PyObject *py_node_join(PyObject *module, PyObject *arguments, PyObject *keywords);
