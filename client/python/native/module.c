/* The module, and its errors. */
#include "native.h"

#include <stdarg.h>

#include "common/tensor/float_mode.h"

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

/* For the arithmetic that the package does around a reduction, such as scaling its input. */
static PyObject *in_default_float_mode(PyObject *module, PyObject *function)
{
    (void)module;
    const struct float_mode callers = float_mode_set_default();
    PyObject *result = PyObject_CallNoArgs(function);
    float_mode_restore(&callers);
    return result;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {
        {"join", METHOD(node_join), METH_VARARGS | METH_KEYWORDS},
        {"client", METHOD(client_new), METH_VARARGS | METH_KEYWORDS},
        {"read_model", METHOD(model_read), METH_VARARGS},
        {"write_model", METHOD(model_write), METH_VARARGS},
        {"borrow", METHOD(borrow), METH_FASTCALL},
        {"in_default_float_mode", METHOD(in_default_float_mode), METH_O},
        {NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "muster._native", NULL, -1, functions};
    PyTypeObject *const types[] = {&node_type,     &comm_type,   &request_type,   &reduction_type,
                                   &borrowed_type, &client_type, &parameters_type};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module != NULL && i < Py_ARRAY_LENGTH(types); i++) {
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    }
    return module;
}
