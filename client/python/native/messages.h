/* Starts tagged sends and receives. For a blocking call, the package waits for the request. */
#pragma once

#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"

PyObject *message_start(struct comm *self, PyObject *arguments);
