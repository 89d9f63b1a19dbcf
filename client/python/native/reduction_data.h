/* The fields of a reduction object, which its communicator clears when it is freed. */
#pragma once

#include "client/python/native/arrays.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"

struct reduction {
    PyObject ob_base;
    struct comm *comm; /* A borrowed pointer, which is NULL once the communicator is freed. */
    PyObject *function;
    size_t element_bytes;
    struct array like; /* Already released, and kept only for its element type. */
    muster_op op;
};
