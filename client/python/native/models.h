/* Converts models to Python and back, and reads and writes their files. The elements are never
 * copied. */
#pragma once

#include "client/python/native/batch.h"
#include "client/python/native/cpython.h"

/* Converts a model to a tuple, and takes ownership: the model is freed with the last of its
 * buffers. Unless `has_worked`, it frees the model and returns NULL. */
PyObject *py_model_give(bool has_worked, muster_model *model);

/* Fills a batch of muster_tensor from tuples of a name, an array and a dtype. */
bool tensors_take(struct batch *batch, PyObject *rows);

PyObject *py_model_read(PyObject *module, PyObject *arguments);
PyObject *py_model_write(PyObject *module, PyObject *arguments);
