#include "client/python/native/borrowed.h"

#include "client/python/native/errors.h"

struct borrowed {
    PyObject ob_base;
    PyObject *owner;
    void *address;
    Py_ssize_t size;
};

PyObject *borrowed_new(PyObject *owner, void *address, Py_ssize_t size)
{
    struct borrowed *self = PyObject_New(struct borrowed, &borrowed_type);
    if (self != NULL) {
        self->owner = Py_NewRef(owner);
        self->address = address != NULL ? address : self;
        self->size = size;
    }
    return (PyObject *)self;
}

PyObject *borrow(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "expected an owner, an address and a size");
    void *address = PyLong_AsVoidPtr(arguments[1]);
    const Py_ssize_t size = PyLong_AsSsize_t(arguments[2]);
    if (PyErr_Occurred() != NULL)
        return NULL;
    if (size < 0 || (size > 0 && address == NULL))
        return refuse("the tensor has no memory of its own");
    return borrowed_new(arguments[0], address, size);
}

static int borrowed_get_buffer(PyObject *object, Py_buffer *view, int flags)
{
    const struct borrowed *self = (const struct borrowed *)object;
    return PyBuffer_FillInfo(view, object, self->address, self->size, 0, flags);
}

static void borrowed_dealloc(struct borrowed *self)
{
    Py_DECREF(self->owner);
    PyObject_Free(self);
}

static PyBufferProcs buffer_procs = {borrowed_get_buffer};

PyTypeObject borrowed_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Borrowed",
                              sizeof(struct borrowed), .tp_dealloc = (destructor)borrowed_dealloc,
                              .tp_as_buffer = &buffer_procs, .tp_flags = Py_TPFLAGS_DEFAULT};
