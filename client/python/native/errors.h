/* Raises the exceptions of muster.errors. Every function needs the GIL. */
#pragma once

#include "client/python/native/cpython.h"

/* Raises the exception that matches the library's error, and returns NULL. */
PyObject *raise_error(const muster_error *error);

/* Raises InvalidArgumentError, formatted as by PyUnicode_FromFormat, and returns NULL. */
PyObject *refuse(const char *format, ...);

/* Returns true if the call succeeded and no signal handler raised meanwhile. Otherwise an exception
 * is set. */
bool succeeded(muster_status status, const muster_error *error);

/* Returns None if `has_worked`, and otherwise NULL for the exception that is already set. */
PyObject *none_if(bool has_worked);
