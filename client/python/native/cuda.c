#include "client/python/native/cuda.h"

#include "client/python/native/arrays.h"
#include "client/python/native/comm.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"

static muster_status run(struct comm *self, int32_t device, const muster_collective *collective,
                         void *stream, muster_error *error)
{
    muster_status status = MUSTER_OK;
    if (self->cuda == NULL)
        status = muster_cuda_new(self->handle, device, NULL, &self->cuda, error);
    if (status == MUSTER_OK)
        status = muster_cuda_run(self->cuda, collective, stream, error);
    return status == MUSTER_OK ? muster_cuda_wait(self->cuda, error) : status;
}

static int take_address(PyObject *number, void *to)
{
    *(void **)to = PyLong_AsVoidPtr(number);
    return PyErr_Occurred() == NULL;
}

PyObject *cuda_call(struct comm *self, PyObject *arguments)
{
    muster_collective c = {sizeof c};
    int32_t device;
    void *stream;
    PyObject *dtype, *op;
    if (!PyArg_ParseTuple(arguments, "iO&iO&O&kOOil", &device, take_address, &stream, &c.operation,
                          take_address, &c.in, take_address, &c.out, &c.count, &dtype, &op, &c.root,
                          &c.timeout_ms) ||
        (c.dtype = choose_name(dtype, array_dtype_names, "dtype")) == 0 ||
        (op != Py_None && (c.op = choose_name(op, op_names, "op")) == 0))
        return NULL;
    return none_if(COMM_CALL(self, run(self, device, &c, stream, &error)));
}

static void detach(void *attachment)
{
    muster_nccl_detach(attachment);
}

PyObject *cuda_attach_nccl(struct comm *self, PyObject *nothing)
{
    (void)nothing;
    struct py_handle *handle = py_handle_new(&nccl_attachment_type, detach, NULL);
    if (handle == NULL)
        return NULL;
    muster_nccl_attachment *attachment = NULL;
    const bool has_worked = COMM_CALL(self, muster_nccl_attach(self->handle, &attachment, &error));
    handle->pointer = attachment;
    if (!has_worked)
        Py_CLEAR(handle);
    return (PyObject *)handle;
}

static PyMethodDef methods[] = {{"close", METHOD(py_handle_close), METH_NOARGS}, {NULL}};

PyTypeObject nccl_attachment_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.NcclAttachment",
                                     sizeof(struct py_handle),
                                     .tp_dealloc = (destructor)py_handle_dealloc,
                                     .tp_flags = Py_TPFLAGS_DEFAULT, .tp_methods = methods};
