/* The methods of _native.Node for the key-value store, barriers, routes, the log and events. Values
 * are passed as bytes. */
#pragma once

#include "client/python/native/cpython.h"
#include "client/python/native/node.h"

PyObject *py_kv_set(struct py_node *self, PyObject *arguments);
PyObject *py_kv_append(struct py_node *self, PyObject *arguments);
PyObject *py_kv_get(struct py_node *self, PyObject *arguments);
PyObject *py_kv_wait(struct py_node *self, PyObject *arguments);
PyObject *py_kv_add(struct py_node *self, PyObject *arguments);
PyObject *py_kv_compare_and_set(struct py_node *self, PyObject *arguments);
PyObject *py_kv_delete(struct py_node *self, PyObject *arguments);
PyObject *py_kv_list(struct py_node *self, PyObject *arguments);
PyObject *py_job_barrier(struct py_node *self, PyObject *arguments);
PyObject *py_job_colleagues(struct py_node *self, PyObject *arguments);
PyObject *py_job_log(struct py_node *self, PyObject *arguments);
PyObject *py_route_register(struct py_node *self, PyObject *arguments);
PyObject *py_route_lookup(struct py_node *self, PyObject *arguments);
PyObject *py_route_delete(struct py_node *self, PyObject *arguments);
PyObject *py_event_next(struct py_node *self, PyObject *arguments);
PyObject *py_event_send(struct py_node *self, PyObject *arguments);
