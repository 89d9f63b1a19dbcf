#include "client/python/native/batch.h"

#include "client/python/native/arrays.h"

bool batch_take(struct batch *batch, PyObject *rows, size_t item_bytes, batch_reader *read)
{
    if (!PyTuple_Check(rows))
        return PyErr_Format(PyExc_TypeError, "expected a tuple of tuples");
    const size_t count = (size_t)PyTuple_GET_SIZE(rows);
    batch->items = PyMem_Calloc(count + 1, item_bytes);
    batch->arrays = PyMem_Calloc(count + 1, sizeof *batch->arrays);
    if (batch->items == NULL || batch->arrays == NULL)
        return PyErr_NoMemory();
    batch->count = count;
    for (size_t i = 0; i < count; i++) {
        PyObject *row = PyTuple_GET_ITEM(rows, i);
        if (!PyTuple_Check(row))
            return PyErr_Format(PyExc_TypeError, "expected a tuple of tuples");
        if (!read(row, (char *)batch->items + i * item_bytes, batch->arrays[i]))
            return false;
    }
    return true;
}

void batch_release(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        for (size_t k = 0; k < Py_ARRAY_LENGTH(batch->arrays[i]); k++)
            array_release(&batch->arrays[i][k]);
    }
    PyMem_Free(batch->items);
    PyMem_Free(batch->arrays);
}
