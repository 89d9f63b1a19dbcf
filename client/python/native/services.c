#include "client/python/native/services.h"

#include "client/python/native/errors.h"
#include "client/python/native/node.h"

/* Converts a value to bytes, or NULL to None, and frees the value. */
static PyObject *give_value(bool has_worked, muster_value *value)
{
    PyObject *result = has_worked && value != NULL
                           ? PyBytes_FromStringAndSize(value->data, (Py_ssize_t)value->bytes)
                           : none_if(has_worked);
    muster_value_free(value);
    return result;
}

static PyObject *write_value(struct py_node *self, PyObject *arguments, bool appends)
{
    const char *key;
    const char *value;
    Py_ssize_t size;
    return none_if(PyArg_ParseTuple(arguments, "sy#", &key, &value, &size) &&
                   NODE_CALL(self, (appends ? muster_kv_append : muster_kv_set)(
                                       self->handle, key, value, (size_t)size, &error)));
}

PyObject *py_kv_set(struct py_node *self, PyObject *arguments)
{
    return write_value(self, arguments, false);
}

PyObject *py_kv_append(struct py_node *self, PyObject *arguments)
{
    return write_value(self, arguments, true);
}

PyObject *py_kv_get(struct py_node *self, PyObject *arguments)
{
    const char *key;
    int64_t timeout_ms;
    muster_value *value = NULL;
    const bool has_worked =
        PyArg_ParseTuple(arguments, "sl", &key, &timeout_ms) &&
        NODE_CALL(self, muster_kv_get(self->handle, key, timeout_ms, &value, &error));
    return give_value(has_worked, value);
}

PyObject *py_kv_wait(struct py_node *self, PyObject *arguments)
{
    PyObject *tuple;
    int64_t timeout_ms;
    if (!PyArg_ParseTuple(arguments, "O!l", &PyTuple_Type, &tuple, &timeout_ms))
        return NULL;
    const size_t count = (size_t)PyTuple_GET_SIZE(tuple);
    const char **keys = PyMem_Calloc(count + 1, sizeof *keys);
    if (keys == NULL)
        return PyErr_NoMemory();
    bool has_worked = true;
    for (size_t i = 0; has_worked && i < count; i++)
        has_worked = PyArg_Parse(PyTuple_GET_ITEM(tuple, i), "s", &keys[i]);
    has_worked = has_worked &&
                 NODE_CALL(self, muster_kv_wait(self->handle, keys, count, timeout_ms, &error));
    PyMem_Free(keys);
    return none_if(has_worked);
}

PyObject *py_kv_add(struct py_node *self, PyObject *arguments)
{
    const char *key;
    int64_t number;
    return PyArg_ParseTuple(arguments, "sl", &key, &number) &&
                   NODE_CALL(self, muster_kv_add(self->handle, key, number, &number, &error))
               ? PyLong_FromLong(number)
               : NULL;
}

PyObject *py_kv_compare_and_set(struct py_node *self, PyObject *arguments)
{
    const char *key;
    const char *expected;
    const char *value;
    Py_ssize_t expected_size;
    Py_ssize_t size;
    int32_t was_set = 0;
    muster_value *current = NULL;
    const bool has_worked =
        PyArg_ParseTuple(arguments, "sz#y#", &key, &expected, &expected_size, &value, &size) &&
        NODE_CALL(self,
                  muster_kv_compare_and_set(self->handle, key, expected, (size_t)expected_size,
                                            value, (size_t)size, &was_set, &current, &error));
    return Py_BuildValue("ON", was_set ? Py_True : Py_False, give_value(has_worked, current));
}

PyObject *py_kv_delete(struct py_node *self, PyObject *arguments)
{
    const char *key;
    int32_t was_present;
    return PyArg_ParseTuple(arguments, "s", &key) &&
                   NODE_CALL(self, muster_kv_delete(self->handle, key, &was_present, &error))
               ? PyBool_FromLong(was_present)
               : NULL;
}

PyObject *py_kv_list(struct py_node *self, PyObject *arguments)
{
    const char *prefix;
    muster_keys *keys = NULL;
    PyObject *list = PyArg_ParseTuple(arguments, "s", &prefix) &&
                             NODE_CALL(self, muster_kv_list(self->handle, prefix, &keys, &error))
                         ? PyList_New((Py_ssize_t)keys->count)
                         : NULL;
    for (size_t i = 0; list != NULL && i < keys->count; i++) {
        PyObject *key = PyUnicode_FromString(keys->keys[i]);
        if (key == NULL || PyList_SetItem(list, (Py_ssize_t)i, key) < 0)
            Py_CLEAR(list);
    }
    muster_keys_free(keys);
    return list;
}

PyObject *py_job_barrier(struct py_node *self, PyObject *arguments)
{
    const char *name;
    int32_t size;
    int64_t timeout_ms;
    return none_if(
        PyArg_ParseTuple(arguments, "sil", &name, &size, &timeout_ms) &&
        NODE_CALL(self, muster_node_barrier(self->handle, name, size, timeout_ms, &error)));
}

/* An exception in this callback stays set, and the enclosing call raises it. */
static void add_colleague(const muster_colleague *colleague, void *list)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    if (PyErr_Occurred() == NULL) {
        PyObject *facts =
            Py_BuildValue("siiO", colleague->node_id, colleague->role, colleague->rank,
                          colleague->is_departing ? Py_True : Py_False);
        if (facts != NULL)
            PyList_Append(list, facts);
        Py_XDECREF(facts);
    }
    PyGILState_Release(state);
}

PyObject *py_job_colleagues(struct py_node *self, PyObject *arguments)
{
    (void)arguments;
    PyObject *list = PyList_New(0);
    if (list != NULL &&
        !NODE_CALL(self, muster_node_list_colleagues(self->handle, add_colleague, list, &error)))
        Py_CLEAR(list);
    return list;
}

PyObject *py_job_log(struct py_node *self, PyObject *arguments)
{
    const char *line;
    return none_if(PyArg_ParseTuple(arguments, "s", &line) &&
                   NODE_CALL(self, muster_node_log(self->handle, line, &error)));
}

PyObject *py_route_register(struct py_node *self, PyObject *arguments)
{
    const char *name;
    const char *address;
    return none_if(PyArg_ParseTuple(arguments, "ss", &name, &address) &&
                   NODE_CALL(self, muster_route_register(self->handle, name, address, &error)));
}

PyObject *py_route_lookup(struct py_node *self, PyObject *arguments)
{
    const char *name;
    int64_t timeout_ms;
    muster_route route = {sizeof route};
    return PyArg_ParseTuple(arguments, "sl", &name, &timeout_ms) &&
                   NODE_CALL(self,
                             muster_route_lookup(self->handle, name, timeout_ms, &route, &error))
               ? Py_BuildValue("ssi", route.address, route.node_id, route.rank)
               : NULL;
}

PyObject *py_route_delete(struct py_node *self, PyObject *arguments)
{
    const char *name;
    return none_if(PyArg_ParseTuple(arguments, "s", &name) &&
                   NODE_CALL(self, muster_route_delete(self->handle, name, &error)));
}

PyObject *py_event_next(struct py_node *self, PyObject *arguments)
{
    int64_t timeout_ms;
    muster_event event = {sizeof event};
    if (!PyArg_ParseTuple(arguments, "l", &timeout_ms) ||
        !NODE_CALL(self, muster_node_next_event(self->handle, timeout_ms, &event, &error)))
        return NULL;
    return Py_BuildValue("iskkisiiiy#k", event.type, event.message, event.sequence, event.epoch,
                         event.rank, event.node_id, event.workers, event.servers, event.code,
                         event.data, (Py_ssize_t)event.data_bytes, event.missed);
}

PyObject *py_event_send(struct py_node *self, PyObject *arguments)
{
    int32_t code;
    const char *data;
    Py_ssize_t size;
    return none_if(
        PyArg_ParseTuple(arguments, "iy#", &code, &data, &size) &&
        NODE_CALL(self, muster_node_send_event(self->handle, code, data, (size_t)size, &error)));
}
