#include "client/python/native/node_type.h"

#include "client/python/native/comm_type.h"
#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"
#include "client/python/native/exit.h"
#include "client/python/native/handle.h"
#include "client/python/native/node.h"
#include "client/python/native/parameters.h"
#include "client/python/native/services.h"

/* Reads join's keyword arguments. The package passes only those that the user gave, and has checked
 * the numbers' ranges. */
static bool read_options(PyObject *arguments, PyObject *keywords, muster_node_options *o)
{
    static char *names[] = {"scheduler",
                            "tls_dir",
                            "tls_ca",
                            "tls_server_name",
                            "job",
                            "run_id",
                            "node_id",
                            "listen",
                            "advertise",
                            "interface",
                            "locality",
                            "insecure",
                            "role",
                            "rank",
                            "workers",
                            "servers",
                            "on_failure",
                            "min_workers",
                            "order",
                            "transport",
                            "dial_only",
                            "settle_time",
                            "node_timeout",
                            "join_timeout",
                            "op_timeout",
                            "scheduler_timeout",
                            "finish_timeout",
                            "cuda_implementation",
                            "nccl_path",
                            "stripes",
                            "link_threads",
                            NULL};
    *o = (muster_node_options){
        sizeof *o,         .rank = -1, .servers = -1, .settle_time_ms = -1, .finish_timeout_ms = -1,
        .link_threads = -1};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "|$sssssssssssiiiiiiiiillllllllsil:join", names, &o->scheduler,
            &o->tls_dir, &o->tls_ca, &o->tls_server_name, &o->job, &o->run_id, &o->node_id,
            &o->listen, &o->advertise, &o->interface, &o->locality, &o->insecure, &o->role,
            &o->rank, &o->workers, &o->servers, &o->on_failure, &o->min_workers, &o->order,
            &o->transport, &o->dial_only, &o->settle_time_ms, &o->node_timeout_ms,
            &o->join_timeout_ms, &o->op_timeout_ms, &o->scheduler_timeout_ms, &o->finish_timeout_ms,
            &o->cuda_implementation, &o->nccl_path, &o->stripes, &o->link_threads))
        return false;
    o->has_rank = o->rank >= 0;
    o->has_servers = o->servers >= 0;
    o->has_settle_time = o->settle_time_ms >= 0;
    o->has_finish_timeout = o->finish_timeout_ms >= 0;
    o->has_link_threads = o->link_threads >= 0;
    o->link_threads = Py_MAX(o->link_threads, 0);
    o->rank = Py_MAX(o->rank, 0);
    o->servers = Py_MAX(o->servers, 0);
    o->settle_time_ms = Py_MAX(o->settle_time_ms, 0);
    o->finish_timeout_ms = Py_MAX(o->finish_timeout_ms, 0);
    return true;
}

PyObject *py_node_join(PyObject *module, PyObject *arguments, PyObject *keywords)
{
    (void)module;
    muster_node_options options;
    if (!read_options(arguments, keywords, &options))
        return NULL;
    struct py_node *self = (struct py_node *)PyType_GenericAlloc(&py_node_type, 0);
    if (self == NULL)
        return NULL;
    options.interrupted = is_interrupted;
    options.interrupted_context = self;
    if (!NODE_CALL(self, muster_node_join(&options, &self->handle, &error)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *node_finish(struct py_node *self, PyObject *nothing)
{
    (void)nothing;
    return NODE_CALL(self, muster_node_finish(self->handle, &error)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *node_abort(struct py_node *self, PyObject *arguments)
{
    const char *message;
    return PyArg_ParseTuple(arguments, "s", &message) &&
                   NODE_CALL(self, muster_node_abort(self->handle, message, &error))
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *node_fail(struct py_node *self, PyObject *arguments)
{
    const char *message;
    return none_if(PyArg_ParseTuple(arguments, "s", &message) &&
                   NODE_CALL(self, muster_node_fail(self->handle, message, &error)));
}

/* The library calls in this method and the next two accept a NULL handle and do not block, so they
 * need no guard and keep the GIL. */
static PyObject *node_describe(struct py_node *self, PyObject *nothing)
{
    (void)nothing;
    const muster_node *handle = self->handle;
    return Py_BuildValue("sisis", muster_node_id(handle), muster_node_rank(handle),
                         muster_node_processor_name(handle), muster_node_event_fd(handle),
                         muster_node_job(handle));
}

static PyObject *node_set_step(struct py_node *self, PyObject *step)
{
    const unsigned long long number = PyLong_AsUnsignedLongLong(step);
    if (PyErr_Occurred() != NULL)
        return NULL;
    muster_node_set_step(self->handle, number);
    Py_RETURN_NONE;
}

static PyObject *node_request_leave(struct py_node *self, PyObject *nothing)
{
    (void)nothing;
    muster_node_request_leave(self->handle);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"close", METHOD(py_node_close), METH_NOARGS},
                                {"finish", METHOD(node_finish), METH_NOARGS},
                                {"abort", METHOD(node_abort), METH_VARARGS},
                                {"fail", METHOD(node_fail), METH_VARARGS},
                                {"end_at_exit", METHOD(py_node_end_at_exit), METH_O},
                                {"describe", METHOD(node_describe), METH_NOARGS},
                                {"set_step", METHOD(node_set_step), METH_O},
                                {"request_leave", METHOD(node_request_leave), METH_NOARGS},
                                {"form", METHOD(py_comm_form), METH_VARARGS | METH_KEYWORDS},
                                {"open_parameters", METHOD(parameters_open), METH_VARARGS},
                                {"kv_set", METHOD(py_kv_set), METH_VARARGS},
                                {"kv_append", METHOD(py_kv_append), METH_VARARGS},
                                {"kv_get", METHOD(py_kv_get), METH_VARARGS},
                                {"kv_wait", METHOD(py_kv_wait), METH_VARARGS},
                                {"kv_add", METHOD(py_kv_add), METH_VARARGS},
                                {"kv_compare_and_set", METHOD(py_kv_compare_and_set), METH_VARARGS},
                                {"kv_delete", METHOD(py_kv_delete), METH_VARARGS},
                                {"kv_list", METHOD(py_kv_list), METH_VARARGS},
                                {"barrier", METHOD(py_job_barrier), METH_VARARGS},
                                {"colleagues", METHOD(py_job_colleagues), METH_NOARGS},
                                {"log", METHOD(py_job_log), METH_VARARGS},
                                {"route_register", METHOD(py_route_register), METH_VARARGS},
                                {"route_lookup", METHOD(py_route_lookup), METH_VARARGS},
                                {"route_delete", METHOD(py_route_delete), METH_VARARGS},
                                {"next_event", METHOD(py_event_next), METH_VARARGS},
                                {"send_event", METHOD(py_event_send), METH_VARARGS},
                                {NULL}};

PyTypeObject py_node_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Node",
                             sizeof(struct py_node), .tp_dealloc = (destructor)py_node_dealloc,
                             .tp_flags = Py_TPFLAGS_DEFAULT, .tp_methods = methods};
