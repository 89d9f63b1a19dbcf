/* The Python type _native.Parameters, a worker's client of the parameter server. */
#pragma once

#include "client/python/native/cpython.h"
#include "client/python/native/node.h"

extern PyTypeObject parameters_type;

PyObject *parameters_open(struct py_node *node, PyObject *arguments);
