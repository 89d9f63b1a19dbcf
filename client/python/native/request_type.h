/* The Python type _native.Request: testing, waiting for and watching a started call. */
#pragma once

#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"
#include "client/python/native/request.h"

extern PyTypeObject request_type;

/* Returns a request without arrays, which is already in the communicator's set, or raises and
 * returns NULL. */
struct request *request_new(struct comm *comm);
