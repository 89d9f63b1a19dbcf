/* muster._native wraps the C API with just enough checks that Python cannot misuse memory. The
 * package's own classes add names, defaults and types. This file lists the module's functions and
 * types.
 *
 * The files are layered. errors, arrays, batch, borrowed and models convert values. node, request,
 * comm and handle manage lifetimes. The other files implement methods, and those named *_type
 * gather them into Python types. */
#include "client/python/native/borrowed.h"
#include "client/python/native/comm_type.h"
#include "client/python/native/cpython.h"
#include "client/python/native/cuda.h"
#include "client/python/native/federated.h"
#include "client/python/native/models.h"
#include "client/python/native/node_type.h"
#include "client/python/native/parameters.h"
#include "client/python/native/reduction.h"
#include "client/python/native/request_type.h"
#include "common/tensor/float_mode.h"

/* Calls `function` in the default floating-point mode. The package uses this for the arithmetic
 * around a reduction, such as scaling its input. */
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
        {"join", METHOD(py_node_join), METH_VARARGS | METH_KEYWORDS},
        {"client", METHOD(client_new), METH_VARARGS | METH_KEYWORDS},
        {"read_model", METHOD(py_model_read), METH_VARARGS},
        {"write_model", METHOD(py_model_write), METH_VARARGS},
        {"borrow", METHOD(borrow), METH_FASTCALL},
        {"in_default_float_mode", METHOD(in_default_float_mode), METH_O},
        {NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "muster._native", NULL, -1, functions};
    PyTypeObject *const types[] = {&py_node_type,    &comm_type,           &request_type,
                                   &reduction_type,  &borrowed_type,       &client_type,
                                   &parameters_type, &nccl_attachment_type};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module != NULL && i < Py_ARRAY_LENGTH(types); i++) {
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    }
    return module;
}
