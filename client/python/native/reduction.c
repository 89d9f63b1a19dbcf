#include "client/python/native/reduction.h"

#include "client/python/native/arrays.h"
#include "client/python/native/comm.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/errors.h"
#include "client/python/native/reduction_data.h"

static void keep_exception(struct comm *comm)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback != NULL)
        PyException_SetTraceback(value, traceback);
    /* KeyboardInterrupt is not a failure of the reduction. Leave it set, so that the blocking call
     * on this thread raises it. */
    if (!PyErr_GivenExceptionMatches(type, PyExc_Exception) && comm->is_busy) {
        PyErr_Restore(type, value, traceback);
        return;
    }
    Py_XSETREF(comm->exception, value);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}

static int combine(void *left, const void *right, size_t count, void *context)
{
    const struct reduction *self = context;
    const Py_ssize_t size = (Py_ssize_t)(count * self->element_bytes);
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyErr_Occurred() == NULL
                           ? PyObject_CallFunction(self->function, "y#y#", left, size, right, size)
                           : NULL;
    const bool fits = result != NULL && PyBytes_Check(result) && PyBytes_GET_SIZE(result) == size;
    if (fits)
        memcpy(left, PyBytes_AS_STRING(result), (size_t)size);
    else if (result != NULL)
        refuse("the reduction was given %zd bytes each side, and must return as many", size);
    if (!fits)
        keep_exception(self->comm);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return !fits;
}

PyObject *reduction_add(struct comm *comm, PyObject *arguments)
{
    PyObject *function, *example;
    Py_ssize_t element_bytes;
    if (!PyArg_ParseTuple(arguments, "OnO", &function, &element_bytes, &example))
        return NULL;
    struct array like = {0};
    const bool is_taken = array_take(&like, example, "dtype", false, Py_None);
    array_release(&like);
    struct reduction *self =
        is_taken ? (struct reduction *)PyType_GenericAlloc(&reduction_type, 0) : NULL;
    if (self == NULL)
        return NULL;
    self->like = like;
    self->function = Py_NewRef(function);
    self->element_bytes = (size_t)element_bytes;
    const muster_reduction reduction = {.size = sizeof reduction,
                                        .element_bytes = self->element_bytes,
                                        .combine = combine,
                                        .context = self};
    if (COMM_CALL(comm, muster_comm_add_reduction(comm->handle, &reduction, &self->op, &error)) &&
        PyList_Append(comm->reductions, (PyObject *)self) == 0)
        self->comm = comm->handle != NULL ? comm : NULL;
    else
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void reduction_dealloc(struct reduction *self)
{
    Py_XDECREF(self->function);
    PyObject_Free(self);
}

PyTypeObject reduction_type = {
    PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Reduction", sizeof(struct reduction),
    .tp_dealloc = (destructor)reduction_dealloc, .tp_flags = Py_TPFLAGS_DEFAULT};
