#include "client/python/native/errors.h"

#include <stdarg.h>

PyObject *raise_error(const muster_error *error)
{
    PyObject *errors = PyImport_ImportModule("muster.errors");
    PyObject *exception =
        errors != NULL
            ? PyObject_CallMethod(errors, "_from_c", "iiiis", error->status, error->reason,
                                  error->rank, error->os_errno, error->message)
            : NULL;
    if (exception != NULL)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    PyObject *errors = message != NULL ? PyImport_ImportModule("muster.errors") : NULL;
    PyObject *type = errors != NULL ? PyObject_GetAttrString(errors, "InvalidArgumentError") : NULL;
    if (type != NULL)
        PyErr_SetObject(type, message);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

bool succeeded(muster_status status, const muster_error *error)
{
    if (status != MUSTER_OK && PyErr_Occurred() == NULL)
        raise_error(error);
    return PyErr_Occurred() == NULL;
}

PyObject *none_if(bool has_worked)
{
    return has_worked ? Py_NewRef(Py_None) : NULL;
}
