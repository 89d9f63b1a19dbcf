/* Checks Python buffers and finds their element types. Only a strided buffer is copied. */
#pragma once

#include "client/python/native/cpython.h"

/* A buffer that has been checked. It is all zeros for an argument that is not used. */
struct array {
    Py_buffer view;
    PyObject *strided; /* The original, if the view is of a copy that the call writes to. */
    muster_dtype dtype;
    size_t count; /* The number of elements of `dtype`. */
    size_t parts; /* Elements of `dtype` in one of the caller's: 2 for a complex number. */
    char kind;    /* 'n' for numbers, 'c' for complex, '?' for booleans, 'x' for the rest. */
};

/* The names are indexed by muster_dtype and muster_op, and each list ends in NULL. */
extern const char *const array_dtype_names[], *const op_names[];
extern const size_t array_dtype_sizes[];

/* Takes a view of `object`, or raises and returns false. `dtype` is None, or the name of a type to
 * reinterpret the bytes as. The caller must release the array even after a failure. */
bool array_take(struct array *array, PyObject *object, const char *name, bool is_written,
                PyObject *dtype);

/* Releases the view. The copy of a strided array that was taken for writing is written back. */
void array_release(struct array *array);

bool arrays_match_in_type(const struct array *first, const struct array *second);

/* Returns the index of `name` in a list that starts at 1 and ends in NULL, or raises and returns 0.
 */
int32_t choose_name(PyObject *name, const char *const *names, const char *what);
