/* Reductions that are written in Python. The function gets copies of the data, which it may keep.
 */
#pragma once

#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"

extern PyTypeObject reduction_type;

PyObject *reduction_add(struct comm *comm, PyObject *arguments);
