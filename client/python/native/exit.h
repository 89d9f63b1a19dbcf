/* Finishes or fails a node according to its process's exit status.
 *
 * Python's own exit handlers cannot tell sys.exit(1) from success. The C library's on_exit can, but
 * it runs after the interpreter has gone. So the objects that the handler needs are never freed,
 * and it reads only their C fields. */
#pragma once

#include "client/python/native/cpython.h"
#include "client/python/native/node.h"

/* `kept` is a list of the node's communicators and requests. The communicators stay open, so that
 * no peer sees an orderly close before the status is known. The requests are waited for if the
 * status is 0. */
PyObject *py_node_end_at_exit(struct py_node *self, PyObject *kept);
