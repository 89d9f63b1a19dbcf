/* Converts a tuple of tuples to an array of the library's structs, and holds the buffers that those
 * point into. */
#pragma once

#include "client/python/native/arrays.h"
#include "client/python/native/cpython.h"

struct batch {
    void *items;
    struct array (*arrays)[2]; /* Each item may point into two buffers. */
    size_t count;
};

/* Fills one item from one tuple, or raises and returns false. */
typedef bool batch_reader(PyObject *row, void *item, struct array *arrays);

/* The batch must start zeroed, and must be released even after a failure. */
bool batch_take(struct batch *batch, PyObject *rows, size_t item_bytes, batch_reader *read);
void batch_release(struct batch *batch);
