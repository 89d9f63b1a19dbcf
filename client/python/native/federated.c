#include "client/python/native/federated.h"

#include "client/python/native/arrays.h"
#include "client/python/native/batch.h"
#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"
#include "client/python/native/models.h"

static void destroy(void *client)
{
    muster_client_free(client);
}

PyObject *client_new(PyObject *module, PyObject *arguments, PyObject *keywords)
{
    (void)module;
    static char *names[] = {"server",
                            "tls_dir",
                            "tls_ca",
                            "tls_server_name",
                            "name",
                            "insecure",
                            "timeout",
                            "turn_timeout",
                            "require_secure_aggregation",
                            "min_clients",
                            "min_threshold",
                            "peers",
                            "allow_weaker_terms",
                            "max_epsilon",
                            "max_delta",
                            "privacy_record",
                            NULL};
    muster_client_options o = {sizeof o, .interrupted = is_interrupted};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "|$sssssllllllsldds:client", names, &o.server, &o.tls_dir,
            &o.tls_ca, &o.tls_server_name, &o.name, &o.insecure, &o.timeout_ms, &o.turn_timeout_ms,
            &o.require_secure_aggregation, &o.min_clients, &o.min_threshold, &o.peers,
            &o.allow_weaker_terms, &o.max_epsilon, &o.max_delta, &o.privacy_record))
        return NULL;
    struct py_handle *self = py_handle_new(&client_type, destroy, NULL);
    if (self == NULL)
        return NULL;
    muster_client *client = NULL;
    const bool has_worked = HANDLE_CALL(self, muster_client_new(&o, &client, &error));
    self->pointer = client;
    if (!has_worked)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *client_start(struct py_handle *self, PyObject *nothing)
{
    (void)nothing;
    muster_model *model = NULL;
    const bool has_worked = HANDLE_CALL(self, muster_client_start(self->pointer, &model, &error));
    return py_model_give(has_worked, model);
}

static PyObject *client_pull_aggregate(struct py_handle *self, PyObject *nothing)
{
    (void)nothing;
    muster_model *model = NULL;
    const bool has_worked =
        HANDLE_CALL(self, muster_client_pull_aggregate(self->pointer, &model, &error));
    return py_model_give(has_worked, model);
}

static PyObject *client_get_model(struct py_handle *self, PyObject *arguments)
{
    int64_t iteration;
    muster_model *model = NULL;
    const bool has_worked =
        PyArg_ParseTuple(arguments, "l", &iteration) &&
        HANDLE_CALL(self, muster_client_get_model(self->pointer, iteration, &model, &error));
    return py_model_give(has_worked, model);
}

static bool take_metric(PyObject *row, void *item, struct array *arrays)
{
    (void)arrays;
    muster_metric *metric = item;
    return PyArg_ParseTuple(row, "sd", &metric->name, &metric->value);
}

static PyObject *client_update(struct py_handle *self, PyObject *arguments)
{
    uint64_t attempt;
    int64_t samples;
    PyObject *tensor_rows, *metric_rows;
    struct batch tensors = {0}, metrics = {0};
    bool has_worked =
        PyArg_ParseTuple(arguments, "kOlO", &attempt, &tensor_rows, &samples, &metric_rows) &&
        tensors_take(&tensors, tensor_rows) &&
        batch_take(&metrics, metric_rows, sizeof(muster_metric), take_metric);
    if (has_worked) {
        const muster_update update = {.size = sizeof update,
                                      .samples = samples,
                                      .tensors = tensors.items,
                                      .tensor_count = tensors.count,
                                      .metrics = metrics.items,
                                      .metric_count = metrics.count};
        has_worked =
            HANDLE_CALL(self, muster_client_update(self->pointer, attempt, &update, &error));
    }
    batch_release(&tensors);
    batch_release(&metrics);
    return none_if(has_worked);
}

static PyObject *client_clipping(struct py_handle *self, PyObject *nothing)
{
    (void)nothing;
    muster_clipping c = {sizeof c};
    if (!HANDLE_CALL(self, muster_client_get_clipping(self->pointer, &c, &error)))
        return NULL;
    return Py_BuildValue("kkddd", c.elements, c.clipped, c.largest, c.l2_norm, c.l2_scale);
}

static PyObject *client_spent_epsilon(struct py_handle *self, PyObject *nothing)
{
    (void)nothing;
    double epsilon = 0;
    if (!HANDLE_CALL(self, muster_client_get_spent_epsilon(self->pointer, &epsilon, &error)))
        return NULL;
    return PyFloat_FromDouble(epsilon);
}

static PyObject *client_push_weights(struct py_handle *self, PyObject *arguments)
{
    uint64_t attempt;
    PyObject *rows;
    struct batch tensors = {0};
    const bool has_worked =
        PyArg_ParseTuple(arguments, "kO", &attempt, &rows) && tensors_take(&tensors, rows) &&
        HANDLE_CALL(self, muster_client_push_weights(self->pointer, attempt, tensors.items,
                                                     tensors.count, &error));
    batch_release(&tensors);
    return none_if(has_worked);
}

static PyObject *client_push_metrics(struct py_handle *self, PyObject *arguments)
{
    uint64_t attempt;
    PyObject *rows;
    struct batch metrics = {0};
    const bool has_worked =
        PyArg_ParseTuple(arguments, "kO", &attempt, &rows) &&
        batch_take(&metrics, rows, sizeof(muster_metric), take_metric) &&
        HANDLE_CALL(self, muster_client_push_metrics(self->pointer, attempt, metrics.items,
                                                     metrics.count, &error));
    batch_release(&metrics);
    return none_if(has_worked);
}

static PyMethodDef methods[] = {{"close", METHOD(py_handle_close), METH_NOARGS},
                                {"start", METHOD(client_start), METH_NOARGS},
                                {"update", METHOD(client_update), METH_VARARGS},
                                {"clipping", METHOD(client_clipping), METH_NOARGS},
                                {"spent_epsilon", METHOD(client_spent_epsilon), METH_NOARGS},
                                {"get_model", METHOD(client_get_model), METH_VARARGS},
                                {"pull_aggregate", METHOD(client_pull_aggregate), METH_NOARGS},
                                {"push_weights", METHOD(client_push_weights), METH_VARARGS},
                                {"push_metrics", METHOD(client_push_metrics), METH_VARARGS},
                                {NULL}};

PyTypeObject client_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Client",
                            sizeof(struct py_handle), .tp_dealloc = (destructor)py_handle_dealloc,
                            .tp_flags = Py_TPFLAGS_DEFAULT, .tp_methods = methods};
