/* The Python type _native.Comm: forming a communicator, its queries, and the table of methods. */
#pragma once

#include "client/python/native/cpython.h"
#include "client/python/native/node.h"

extern PyTypeObject comm_type;

PyObject *py_comm_form(struct py_node *node, PyObject *arguments, PyObject *keywords);
