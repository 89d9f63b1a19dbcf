#include "client/python/native/comm_type.h"

#include "client/python/native/collectives.h"
#include "client/python/native/comm.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"
#include "client/python/native/cuda.h"
#include "client/python/native/errors.h"
#include "client/python/native/messages.h"
#include "client/python/native/node.h"
#include "client/python/native/reduction.h"

static PyObject *comm_abort(struct comm *self, PyObject *arguments)
{
    const char *message;
    if (!PyArg_ParseTuple(arguments, "s", &message))
        return NULL;
    if (!self->is_closed && comm_enter(self, false)) {
        RELEASED(muster_comm_abort(self->handle, message));
        comm_leave(self, false, MUSTER_OK, NULL);
    }
    Py_RETURN_NONE;
}

static PyObject *comm_set_op_timeout(struct comm *self, PyObject *arguments)
{
    int64_t timeout_ms;
    muster_error error;
    return none_if(PyArg_ParseTuple(arguments, "l", &timeout_ms) && comm_enter(self, false) &&
                   comm_leave(self, false,
                              muster_comm_set_op_timeout(self->handle, timeout_ms, &error),
                              &error));
}

static struct comm *comm_new(struct py_node *node)
{
    struct comm *self = (struct comm *)PyType_GenericAlloc(&comm_type, 0);
    if (self == NULL)
        return NULL;
    self->node = (struct py_node *)Py_NewRef(node);
    self->completion_fd = -1;
    self->requests = PySet_New(NULL);
    self->reductions = PyList_New(0);
    if (self->requests == NULL || self->reductions == NULL)
        Py_CLEAR(self);
    return self;
}

/* With a parent this splits that communicator, with a key it forms a group, and otherwise it forms
 * the world. `ring_order` and `links` arrive as packed bytes. */
PyObject *py_comm_form(struct py_node *node, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"key",    "size",         "parent",     "colour",
                            "order",  "op_timeout",   "algorithm",  "reproducible",
                            "device", "device_type",  "ring_order", "links",
                            "rank",   "join_timeout", NULL};
    const char *key = NULL;
    int32_t size = 0, colour = 0, order = 0;
    struct comm *parent = NULL;
    Py_ssize_t ring_bytes = 0, link_bytes = 0;
    muster_comm_options o = {sizeof o, .device = -1, .rank = -1};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$siO!iilslisy#y#il", names, &key, &size,
                                     &comm_type, &parent, &colour, &order, &o.op_timeout_ms,
                                     &o.algorithm, &o.reproducible, &o.device, &o.device_type,
                                     &o.ring_order, &ring_bytes, &o.links, &link_bytes, &o.rank,
                                     &o.join_timeout_ms))
        return NULL;
    o.has_device = o.device >= 0;
    o.has_rank = o.rank >= 0;
    o.device = Py_MAX(o.device, 0);
    o.rank = Py_MAX(o.rank, 0);
    o.ring_size = (size_t)ring_bytes / sizeof *o.ring_order;
    o.link_count = (size_t)link_bytes / sizeof *o.links;

    struct comm *self = comm_new(node);
    if (self == NULL)
        return NULL;
    muster_comm **out = &self->handle;
    const bool has_worked =
        parent != NULL
            ? COMM_CALL(parent, muster_comm_split(parent->handle, colour, order, &o, out, &error))
        : key != NULL ? NODE_CALL(node, muster_comm_group(node->handle, key, size, &o, out, &error))
                      : NODE_CALL(node, muster_comm_world(node->handle, &o, out, &error));
    if (has_worked && self->handle != NULL)
        return (PyObject *)self;
    Py_DECREF(self);
    return has_worked ? Py_NewRef(Py_None) : NULL;
}

static PyObject *comm_describe(struct comm *self, PyObject *nothing)
{
    (void)nothing;
    return Py_BuildValue("iii", muster_comm_rank(self->handle), muster_comm_size(self->handle),
                         muster_comm_task_count(self->handle));
}

static PyObject *comm_member(struct comm *self, PyObject *arguments)
{
    int32_t rank;
    muster_member member = {sizeof member};
    muster_link link = {sizeof link};
    muster_error error;
    if (!PyArg_ParseTuple(arguments, "i", &rank) || !comm_enter(self, false))
        return NULL;
    muster_status status = muster_comm_member(self->handle, rank, &member, &error);
    if (status == MUSTER_OK)
        status = muster_comm_link(self->handle, rank, &link, &error);
    PyObject *facts =
        status == MUSTER_OK
            ? Py_BuildValue("(ssiiiOksO)(iis)", member.node_id, member.locality, member.device,
                            member.task, member.task_members, member.is_local ? Py_True : Py_False,
                            member.step, member.address, member.is_dial_only ? Py_True : Py_False,
                            link.carrier, link.path, link.detour)
            : NULL;
    comm_leave(self, false, status, &error);
    return facts;
}

static PyObject *comm_progress(struct comm *self, PyObject *nothing)
{
    (void)nothing;
    muster_progress out = {sizeof out};
    return COMM_CALL(self, muster_comm_progress(self->handle, &out, &error))
               ? Py_BuildValue("kkkiOO", out.epoch, out.generation, out.step, out.source,
                               out.is_copy_needed ? Py_True : Py_False,
                               out.is_behind ? Py_True : Py_False)
               : NULL;
}

static PyObject *comm_commit(struct comm *self, PyObject *arguments)
{
    int vote;
    muster_commit out = {sizeof out};
    return PyArg_ParseTuple(arguments, "p", &vote) &&
                   COMM_CALL(self, muster_comm_commit(self->handle, vote, &out, &error))
               ? Py_BuildValue("kOiOO", out.step, out.is_committed ? Py_True : Py_False,
                               out.objector, out.is_resize_due ? Py_True : Py_False,
                               out.is_leaving ? Py_True : Py_False)
               : NULL;
}

static PyMethodDef methods[] = {{"close", METHOD(py_comm_close), METH_NOARGS},
                                {"set_op_timeout", METHOD(comm_set_op_timeout), METH_VARARGS},
                                {"abort", METHOD(comm_abort), METH_VARARGS},
                                {"describe", METHOD(comm_describe), METH_NOARGS},
                                {"member", METHOD(comm_member), METH_VARARGS},
                                {"progress", METHOD(comm_progress), METH_NOARGS},
                                {"commit", METHOD(comm_commit), METH_VARARGS},
                                {"call", METHOD(collective_call), METH_FASTCALL},
                                {"attach_nccl", METHOD(cuda_attach_nccl), METH_NOARGS},
                                {"call_on_gpu", METHOD(cuda_call), METH_VARARGS},
                                {"skip", METHOD(collective_skip), METH_NOARGS},
                                {"gather_bytes", METHOD(collective_gather_bytes), METH_O},
                                {"sync_state", METHOD(collective_sync_state), METH_O},
                                {"resolve", METHOD(collective_resolve), METH_VARARGS},
                                {"start_message", METHOD(message_start), METH_VARARGS},
                                {"add_reduction", METHOD(reduction_add), METH_VARARGS},
                                {NULL}};

PyTypeObject comm_type = {PyVarObject_HEAD_INIT(NULL, 0) "muster._native.Comm", sizeof(struct comm),
                          .tp_dealloc = (destructor)py_comm_dealloc, .tp_flags = Py_TPFLAGS_DEFAULT,
                          .tp_methods = methods};
