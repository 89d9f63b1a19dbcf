#include "client/python/native/models.h"

#include <assert.h>

#include "client/python/native/arrays.h"
#include "client/python/native/batch.h"
#include "client/python/native/borrowed.h"
#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"

static_assert(sizeof(Py_ssize_t) == sizeof(uint64_t), "a buffer's shape serves as a tensor's");

static void free_model(PyObject *capsule)
{
    muster_model_free(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *give_tensor(const muster_tensor *tensor, PyObject *owner)
{
    PyObject *shape = PyTuple_New((Py_ssize_t)tensor->dimensions);
    for (size_t i = 0; shape != NULL && i < tensor->dimensions; i++) {
        PyObject *extent = PyLong_FromUnsignedLongLong(tensor->shape[i]);
        if (extent == NULL || PyTuple_SetItem(shape, (Py_ssize_t)i, extent) < 0)
            Py_CLEAR(shape);
    }
    if (shape == NULL)
        return NULL;
    const size_t bytes = tensor->count * array_dtype_sizes[tensor->dtype];
    return Py_BuildValue("ssNNO", tensor->name,
                         tensor->is_boolean ? "bool" : array_dtype_names[tensor->dtype], shape,
                         borrowed_new(owner, tensor->data, (Py_ssize_t)bytes),
                         tensor->is_excluded ? Py_True : Py_False);
}

PyObject *py_model_give(bool has_worked, muster_model *model)
{
    PyObject *owner = has_worked ? PyCapsule_New(model, NULL, free_model) : NULL;
    if (owner == NULL) {
        muster_model_free(model);
        return NULL;
    }
    PyObject *tensors = PyList_New((Py_ssize_t)model->count);
    for (size_t i = 0; tensors != NULL && i < model->count; i++) {
        PyObject *tensor = give_tensor(&model->tensors[i], owner);
        if (tensor == NULL || PyList_SetItem(tensors, (Py_ssize_t)i, tensor) < 0)
            Py_CLEAR(tensors);
    }
    PyObject *facts = Py_BuildValue("Nssss(kkkk)", tensors, model->metadata, model->name,
                                    model->hyperparameters, model->terms, model->instance,
                                    model->iteration, model->iterations, model->attempt);
    Py_DECREF(owner);
    return facts;
}

static bool take_tensor(PyObject *row, void *item, struct array *array)
{
    const char *name;
    PyObject *data, *dtype;
    if (!PyArg_ParseTuple(row, "sOO", &name, &data, &dtype) ||
        !array_take(array, data, name, false, dtype))
        return false;
    if ((size_t)array->view.itemsize != array_dtype_sizes[array->dtype] || array->kind == 'x')
        return refuse("the elements of %s are not of a type that a model can have", name);
    *(muster_tensor *)item = (muster_tensor){.name = name,
                                             .dtype = array->dtype,
                                             .dimensions = (size_t)array->view.ndim,
                                             .shape = (const uint64_t *)array->view.shape,
                                             .data = array->view.buf,
                                             .is_boolean = array->kind == '?'};
    return true;
}

bool tensors_take(struct batch *batch, PyObject *rows)
{
    return batch_take(batch, rows, sizeof(muster_tensor), take_tensor);
}

PyObject *py_model_read(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    muster_model *model = NULL;
    muster_error error;
    muster_status status;
    RELEASED(status = muster_model_load(path, &model, &error));
    return py_model_give(succeeded(status, &error), model);
}

PyObject *py_model_write(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *path, *metadata;
    PyObject *rows;
    struct batch tensors = {0};
    bool has_worked =
        PyArg_ParseTuple(arguments, "yOz", &path, &rows, &metadata) && tensors_take(&tensors, rows);
    if (has_worked) {
        muster_error error;
        muster_status status;
        RELEASED(status = muster_model_save(path, tensors.items, tensors.count, metadata, &error));
        has_worked = succeeded(status, &error);
    }
    batch_release(&tensors);
    return none_if(has_worked);
}
