#include "client/python/native/parameters.h"

#include <muster/parameters.h>

#include "client/python/native/arrays.h"
#include "client/python/native/batch.h"
#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"
#include "client/python/native/node.h"

static void destroy(void *parameters)
{
    muster_parameters_free(parameters);
}

PyObject *parameters_open(struct py_node *node, PyObject *arguments)
{
    muster_parameters_options o = {sizeof o};
    if (!PyArg_ParseTuple(arguments, "llll", &o.mode, &o.staleness, &o.step_timeout_ms,
                          &o.timeout_ms))
        return NULL;
    struct py_handle *self = py_handle_new(&parameters_type, destroy, node);
    if (self == NULL)
        return NULL;
    muster_parameters *parameters = NULL;
    const bool has_worked =
        HANDLE_CALL(self, muster_parameters_open(node->handle, &o, &parameters, &error));
    self->pointer = parameters;
    if (!has_worked)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static bool take_values(struct array *array, PyObject *object, bool is_written)
{
    return array_take(array, object, "an array", is_written, Py_None) &&
           ((array->dtype == MUSTER_F32 && array->kind == 'n') || refuse("expected float32"));
}

static bool take_ids(struct array *array, PyObject *object)
{
    return array_take(array, object, "ids", false, Py_None) &&
           (array->dtype == MUSTER_U64 || refuse("expected ids of uint64"));
}

static int take_optimizer(PyObject *fields, void *out)
{
    muster_optimizer *o = out;
    *o = (muster_optimizer){sizeof *o};
    return PyArg_Parse(fields, "(ipdddddddd)", &o->kind, &o->has_beta1, &o->learning_rate,
                       &o->momentum, &o->beta1, &o->beta2, &o->epsilon, &o->l1, &o->l2,
                       &o->initial_accumulator);
}

static PyObject *init_dense(struct py_handle *self, PyObject *arguments)
{
    const char *name;
    PyObject *data;
    muster_optimizer optimizer;
    struct array values = {0};
    const bool has_worked =
        PyArg_ParseTuple(arguments, "sOO&", &name, &data, take_optimizer, &optimizer) &&
        take_values(&values, data, false) &&
        HANDLE_CALL(self, muster_parameters_init_dense(self->pointer, name, values.view.buf,
                                                       values.count, &optimizer, &error));
    array_release(&values);
    return none_if(has_worked);
}

static PyObject *init_table(struct py_handle *self, PyObject *arguments)
{
    const char *name;
    muster_table table = {sizeof table};
    muster_optimizer optimizer;
    return none_if(PyArg_ParseTuple(arguments, "skkkdO&", &name, &table.rows, &table.width,
                                    &table.seed, &table.init_scale, take_optimizer, &optimizer) &&
                   HANDLE_CALL(self, muster_parameters_init_table(self->pointer, name, &table,
                                                                  &optimizer, &error)));
}

static bool take_gradient(PyObject *row, void *item, struct array *arrays)
{
    const char *name;
    PyObject *values, *ids;
    double learning_rate;
    if (!PyArg_ParseTuple(row, "sOOd", &name, &values, &ids, &learning_rate) ||
        !take_values(&arrays[0], values, false) || (ids != Py_None && !take_ids(&arrays[1], ids)))
        return false;
    *(muster_gradient *)item = (muster_gradient){.size = sizeof(muster_gradient),
                                                 .name = name,
                                                 .values = arrays[0].view.buf,
                                                 .count = arrays[0].count,
                                                 .ids = arrays[1].view.buf,
                                                 .id_count = arrays[1].count,
                                                 .learning_rate = learning_rate};
    return true;
}

static PyObject *push(struct py_handle *self, PyObject *rows)
{
    struct batch list = {0};
    const bool has_worked =
        batch_take(&list, rows, sizeof(muster_gradient), take_gradient) &&
        HANDLE_CALL(self, muster_parameters_push(self->pointer, list.items, list.count, &error));
    batch_release(&list);
    return none_if(has_worked);
}

static bool take_weights(PyObject *row, void *item, struct array *array)
{
    const char *name;
    PyObject *values;
    if (!PyArg_ParseTuple(row, "sO", &name, &values) || !take_values(array, values, true))
        return false;
    *(muster_weights *)item = (muster_weights){.size = sizeof(muster_weights),
                                               .name = name,
                                               .values = array->view.buf,
                                               .count = array->count};
    return true;
}

static PyObject *pull(struct py_handle *self, PyObject *rows)
{
    struct batch list = {0};
    const bool has_worked =
        batch_take(&list, rows, sizeof(muster_weights), take_weights) &&
        HANDLE_CALL(self, muster_parameters_pull(self->pointer, list.items, list.count, &error));
    batch_release(&list);
    return none_if(has_worked);
}

static PyObject *move_rows(struct py_handle *self, PyObject *arguments, bool is_read)
{
    const char *name;
    PyObject *id_data, *data;
    struct array ids = {0}, values = {0};
    const bool has_worked =
        PyArg_ParseTuple(arguments, "sOO", &name, &id_data, &data) && take_ids(&ids, id_data) &&
        take_values(&values, data, is_read) &&
        HANDLE_CALL(
            self, is_read ? muster_parameters_look_up(self->pointer, name, ids.view.buf, ids.count,
                                                      values.view.buf, values.count, &error)
                          : muster_parameters_set_rows(self->pointer, name, ids.view.buf, ids.count,
                                                       values.view.buf, values.count, &error));
    array_release(&ids);
    array_release(&values);
    return none_if(has_worked);
}

static PyObject *look_up(struct py_handle *self, PyObject *arguments)
{
    return move_rows(self, arguments, true);
}

static PyObject *set_rows(struct py_handle *self, PyObject *arguments)
{
    return move_rows(self, arguments, false);
}

static PyObject *checkpoint(struct py_handle *self, PyObject *nothing)
{
    (void)nothing;
    return none_if(HANDLE_CALL(self, muster_parameters_checkpoint(self->pointer, &error)));
}

static PyObject *get_status(struct py_handle *self, PyObject *nothing)
{
    (void)nothing;
    muster_parameters_status out = {sizeof out};
    return HANDLE_CALL(self, muster_parameters_get_status(self->pointer, &out, &error))
               ? Py_BuildValue("kiiOikk", out.step, out.servers, out.contributors,
                               out.was_counted ? Py_True : Py_False, out.losses,
                               out.first_lost_step, out.last_lost_step)
               : NULL;
}

static PyMethodDef methods[] = {{"close", METHOD(py_handle_close), METH_NOARGS},
                                {"init_dense", METHOD(init_dense), METH_VARARGS},
                                {"init_table", METHOD(init_table), METH_VARARGS},
                                {"push", METHOD(push), METH_O},
                                {"pull", METHOD(pull), METH_O},
                                {"look_up", METHOD(look_up), METH_VARARGS},
                                {"set_rows", METHOD(set_rows), METH_VARARGS},
                                {"checkpoint", METHOD(checkpoint), METH_NOARGS},
                                {"status", METHOD(get_status), METH_NOARGS},
                                {NULL}};

PyTypeObject parameters_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Parameters",
                                sizeof(struct py_handle),
                                .tp_dealloc = (destructor)py_handle_dealloc,
                                .tp_flags = Py_TPFLAGS_DEFAULT, .tp_methods = methods};
