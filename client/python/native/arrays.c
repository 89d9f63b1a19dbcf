#include "client/python/native/arrays.h"

#include "client/python/native/errors.h"

const char *const array_dtype_names[] = {"",     "i8",  "u8",  "i16",         "u16",
                                         "i32",  "u32", "i64", "u64",         "f16",
                                         "bf16", "f32", "f64", "long double", NULL};
const char *const op_names[] = {"", "sum", "prod", "min", "max", "and", "or", "xor", "avg", NULL};

const size_t array_dtype_sizes[] = {0, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, sizeof(long double)};

int32_t choose_name(PyObject *name, const char *const *names, const char *what)
{
    for (int32_t i = 1; PyUnicode_Check(name) && names[i] != NULL; i++) {
        if (PyUnicode_CompareWithASCIIString(name, names[i]) == 0)
            return i;
    }
    char list[160] = "";
    for (size_t i = 1, used = 0; names[i] != NULL && used < sizeof list; i++)
        used += (size_t)snprintf(list + used, sizeof list - used, i > 1 ? ", %s" : "%s", names[i]);
    refuse("%s is %.80R; expected one of %s", what, name, list);
    return 0;
}

/* Returns 0 if the format letter, as in Python's struct module, does not stand for a number. */
static muster_dtype dtype_of(char letter, size_t size)
{
    const muster_dtype first = strchr("bhilqn", letter) != NULL    ? MUSTER_I8
                               : strchr("BHILQN?", letter) != NULL ? MUSTER_U8
                                                                   : 0;
    for (muster_dtype dtype = first; first != 0 && dtype <= MUSTER_U64; dtype += 2) {
        if (array_dtype_sizes[dtype] == size)
            return dtype;
    }
    return letter == 'e'   ? MUSTER_F16
           : letter == 'f' ? MUSTER_F32
           : letter == 'd' ? MUSTER_F64
           : letter == 'g' ? MUSTER_LONG_DOUBLE
                           : 0;
}

/* Whether a buffer's format has Python objects ('O'). A record's field names, which stand between
 * colons, are skipped. */
static bool holds_objects(const char *format)
{
    for (bool is_name = false; *format != '\0'; format++) {
        is_name ^= *format == ':';
        if (*format == 'O' && !is_name)
            return true;
    }
    return false;
}

static bool read_format(struct array *array, const char *name)
{
    const char *whole = array->view.format != NULL ? array->view.format : "B";
    const char *format = whole + strspn(whole, PY_LITTLE_ENDIAN ? "@=^<" : "@=^>!");
    const size_t size = (size_t)array->view.itemsize;
    const bool is_complex = format[0] == 'Z';
    format += is_complex;
    array->parts = is_complex ? 2 : 1;
    array->kind = (char)(is_complex ? 'c' : format[0] == '?' ? '?' : 'n');
    array->dtype =
        format[0] != '\0' && format[1] == '\0' ? dtype_of(format[0], size / array->parts) : 0;
    if (array->dtype != 0)
        return true;
    if (holds_objects(whole))
        return refuse("%s holds Python objects, which are never sent; encode them first", name);
    if (format[0] != '\0' && strchr("<>!", format[0]) != NULL)
        return refuse("%s is not in this machine's byte order", name);
    *array = (struct array){.view = array->view,
                            .strided = array->strided,
                            .dtype = MUSTER_U8,
                            .parts = Py_MAX(size, 1),
                            .kind = 'x'};
    return true;
}

static bool refuse_object(PyObject *object, const char *name)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyObject_CheckBuffer(object))
        refuse("%s does not lend its memory: %S", name, value != NULL ? value : Py_None);
    else
        refuse("%s is of type %s; expected a NumPy array or another buffer", name,
               Py_TYPE(object)->tp_name);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return false;
}

/* Replaces the view with one of a contiguous copy. NumPy makes that copy far faster than the buffer
 * protocol would. */
static bool view_copy(struct array *array, PyObject *object, bool is_written)
{
    PyBuffer_Release(&array->view);
    PyObject *values = PyImport_ImportModule("muster._values");
    PyObject *strided =
        values != NULL ? PyObject_CallMethod(values, "as_array", "(O)", object) : NULL;
    PyObject *copy = strided != NULL ? PyObject_CallMethod(strided, "copy", "s", "C") : NULL;
    const bool has_view = copy != NULL && PyObject_GetBuffer(copy, &array->view, PyBUF_FULL) == 0;
    if (has_view && is_written)
        array->strided = Py_NewRef(strided);
    Py_XDECREF(copy);
    Py_XDECREF(strided);
    Py_XDECREF(values);
    return has_view;
}

bool array_take(struct array *array, PyObject *object, const char *name, bool is_written,
                PyObject *dtype)
{
    if (PyObject_GetBuffer(object, &array->view, PyBUF_FULL_RO) != 0) {
        array->view.obj = NULL;
        return refuse_object(object, name);
    }
    if (is_written && array->view.readonly)
        return refuse("%s is read-only, but the call writes to it", name);
    if (!PyBuffer_IsContiguous(&array->view, 'C') && !view_copy(array, object, is_written))
        return false;
    if (!read_format(array, name))
        return false;
    if (dtype != Py_None) {
        array->dtype = choose_name(dtype, array_dtype_names, "dtype");
        array->parts = 1;
        array->kind = 'n';
    }
    if (array->dtype == 0)
        return false;
    if ((size_t)array->view.len % array_dtype_sizes[array->dtype] != 0)
        return refuse("%s has %zd bytes, which is no whole number of %s", name, array->view.len,
                      array_dtype_names[array->dtype]);
    array->count = (size_t)array->view.len / array_dtype_sizes[array->dtype];
    return true;
}

void array_release(struct array *array)
{
    PyObject *strided = array->strided;
    array->strided = NULL;
    if (strided != NULL) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        /* No Python code runs here, so no signal handler can cut the copy short. */
        if (PyObject_SetItem(strided, Py_Ellipsis, array->view.obj) != 0)
            PyErr_WriteUnraisable(strided);
        Py_DECREF(strided);
        PyErr_Restore(type, value, traceback);
    }
    PyBuffer_Release(&array->view);
}

bool arrays_match_in_type(const struct array *first, const struct array *second)
{
    return first->dtype == second->dtype && first->parts == second->parts &&
           first->kind == second->kind;
}
