/* Bytes at an address, as a buffer that keeps their owner alive. It is for the library's models,
 * and for tensors: asking one for a NumPy array would stop its storage from ever being resized. */
#include "native.h"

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

static int borrowed_lend(PyObject *object, Py_buffer *view, int flags)
{
    const struct borrowed *self = (const struct borrowed *)object;
    return PyBuffer_FillInfo(view, object, self->address, self->size, 0, flags);
}

static void borrowed_dealloc(struct borrowed *self)
{
    Py_DECREF(self->owner);
    PyObject_Free(self);
}

static PyBufferProcs lending = {borrowed_lend};

PyTypeObject borrowed_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Borrowed",
                              sizeof(struct borrowed), .tp_dealloc = (destructor)borrowed_dealloc,
                              .tp_as_buffer = &lending, .tp_flags = Py_TPFLAGS_DEFAULT};
