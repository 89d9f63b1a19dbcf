#include "client/python/native/collectives.h"

#include "client/python/native/arrays.h"
#include "client/python/native/comm.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"
#include "client/python/native/errors.h"
#include "client/python/native/reduction.h"
#include "client/python/native/reduction_data.h"
#include "client/python/native/request.h"
#include "client/python/native/request_type.h"
#include "common/base/macros.h"

/* The name of the Python method for each operation, for error messages. */
static const char *const method_names[] = {
    [MUSTER_ALLREDUCE] = "allreduce",
    [MUSTER_ALLGATHER] = "allgather",
    [MUSTER_BROADCAST] = "broadcast",
    [MUSTER_BARRIER] = "barrier",
    [MUSTER_REDUCE] = "reduce",
    [MUSTER_REDUCE_SCATTER] = "reduce_scatter",
    [MUSTER_REDUCE_SCATTERV] = "reduce_scatter",
    [MUSTER_ALLGATHERV] = "allgather",
    [MUSTER_GATHER] = "gather",
    [MUSTER_SCATTER] = "scatter",
    [MUSTER_ALLTOALL] = "alltoall",
    [MUSTER_ALLTOALLV] = "alltoall",
};

/* The positions of Comm.call's arguments. `out` is None for a call in place. */
enum {
    OPERATION,
    DATA,
    OUT,
    OP,
    ROOT,
    DATA_COUNTS,
    OUT_COUNTS,
    DTYPE,
    MODE,
    TIMEOUT_MS, /* 0 means the communicator's op timeout. */
    ARGUMENT_COUNT
};

enum mode {
    MODE_BLOCKING,
    MODE_STARTED,
    MODE_INLINE /* Like MODE_STARTED, but returns a request only if the call has not ended yet. */
};

struct call {
    struct comm *comm;
    PyObject *const *given;
    muster_collective collective;
    size_t rank;
    size_t size;
    muster_buffer_sizes sizes;
    /* The MUSTER_BLOCKS_ values of `data` and of `out` on this rank. Here, and in `arrays` and
     * `counts`, index 0 is `data` and index 1 is `out`. */
    int32_t blocks[2];
    struct array *arrays;
    size_t *counts[2];
};

static const char *const array_names[] = {"data", "out"};

/* Asks the library what the call needs of its buffers, given the counts that are known so far. */
static bool ask_sizes(struct call *call)
{
    muster_error error;
    call->sizes.size = sizeof call->sizes;
    return muster_collective_buffer_sizes(&call->collective, (int32_t)call->rank,
                                          (int32_t)call->size, &call->sizes, &error) == MUSTER_OK ||
           refuse("%s", error.message);
}

/* Finds out which buffers the call uses. That depends only on the operation and on whether this
 * rank is the root, so the library's answers are cached, which saves time in short calls. The GIL
 * guards the cache. */
static bool ask_blocks(struct call *call)
{
    static muster_buffer_sizes answers[COUNT_OF(method_names)][2];
    muster_buffer_sizes *answer =
        &answers[call->collective.operation][(size_t)call->collective.root == call->rank];
    if (answer->size == 0) {
        if (!ask_sizes(call))
            return false;
        *answer = call->sizes;
    }
    call->sizes = *answer;
    return true;
}

/* Takes views of the buffers that this rank uses, and sets the collective's pointers and type. */
static bool take_arrays(struct call *call)
{
    const muster_buffer_sizes *sizes = &call->sizes;
    const bool is_root = (size_t)call->collective.root == call->rank;
    const bool is_in_place = call->given[OUT] == Py_None && sizes->in_blocks == sizes->out_blocks;
    const bool only_sends = call->collective.operation == MUSTER_BROADCAST && is_root;
    int32_t *blocks = call->blocks;
    blocks[0] = sizes->uses_in ? sizes->in_blocks : MUSTER_BLOCKS_NONE;
    blocks[1] = sizes->uses_out ? sizes->out_blocks : MUSTER_BLOCKS_NONE;
    const bool writes_data = is_in_place && blocks[1] != MUSTER_BLOCKS_NONE;
    if ((blocks[0] != MUSTER_BLOCKS_NONE &&
         !array_take(&call->arrays[0], call->given[DATA], "data", writes_data && !only_sends,
                     call->given[DTYPE])) ||
        (blocks[1] != MUSTER_BLOCKS_NONE && !is_in_place &&
         !array_take(&call->arrays[1], call->given[OUT], "out", true, call->given[DTYPE])))
        return false;
    /* In place, the output is the data itself. The duplicate owns no Python object, so that the
     * buffer is released only once. */
    if (writes_data) {
        call->arrays[1] = call->arrays[0];
        call->arrays[1].view.obj = call->arrays[1].strided = NULL;
    }
    const struct array *data = &call->arrays[0];
    const struct array *out = &call->arrays[1];
    if (blocks[0] != MUSTER_BLOCKS_NONE && blocks[1] != MUSTER_BLOCKS_NONE &&
        !arrays_match_in_type(data, out))
        return refuse("data and out differ in type: their formats are \"%.40s\" and \"%.40s\"",
                      data->view.format, out->view.format);
    call->collective.in = data->view.buf;
    call->collective.out = out->view.buf;
    call->collective.dtype = call->arrays[blocks[0] == MUSTER_BLOCKS_NONE].dtype;
    return true;
}

/* Uses a reduction from add_reduction, and recounts the buffers in that reduction's elements. */
static bool take_own_reduction(struct call *call, const struct reduction *reduction)
{
    if (reduction->comm != call->comm)
        return refuse("op was added to another communicator");
    if (!arrays_match_in_type(&call->arrays[0], &reduction->like))
        return refuse("data has format \"%.40s\", but op was added for another type",
                      call->arrays[0].view.format);
    for (size_t i = 0; i < 2; i++) {
        struct array *array = &call->arrays[i];
        if ((size_t)array->view.len % reduction->element_bytes != 0)
            return refuse("%s has %zd bytes, but op has elements of %zu", array_names[i],
                          array->view.len, reduction->element_bytes);
        array->count = (size_t)array->view.len / reduction->element_bytes;
        array->parts = 1;
    }
    call->collective.dtype = MUSTER_CUSTOM;
    call->collective.op = reduction->op;
    return true;
}

static bool take_op(struct call *call)
{
    PyObject *given = call->given[OP];
    if (Py_IS_TYPE(given, &reduction_type))
        return take_own_reduction(call, (const struct reduction *)given);
    const muster_op op = call->collective.op = choose_name(given, op_names, "op");
    const char kind = call->arrays[0].kind;
    const bool adds = op == MUSTER_SUM || op == MUSTER_AVG;
    if (op == 0)
        return false;
    if (kind == 'x')
        return refuse("data holds no numbers, but \"%.40s\"; add_reduction can combine those",
                      call->arrays[0].view.format);
    if ((kind == 'c' && !adds) || (kind == '?' && adds))
        return refuse("data is %s, which has no %s", kind == 'c' ? "complex" : "boolean",
                      op_names[op]);
    return true;
}

/* Converts the list of counts for `data` (side 0) or `out` (side 1) to the library's elements. */
static bool take_counts(struct call *call, size_t side)
{
    PyObject *list = PySequence_Tuple(call->given[DATA_COUNTS + side]);
    if (list == NULL)
        return false;
    size_t *counts = call->counts[side] = PyMem_Calloc(call->size, sizeof *counts);
    if (counts == NULL)
        PyErr_NoMemory();
    else if ((size_t)PyTuple_GET_SIZE(list) != call->size)
        refuse("there are %zd counts for %zu ranks", PyTuple_GET_SIZE(list), call->size);
    size_t total = 0;
    for (size_t i = 0; counts != NULL && PyErr_Occurred() == NULL && i < call->size; i++) {
        const Py_ssize_t count = PyNumber_AsSsize_t(PyTuple_GET_ITEM(list, i), NULL);
        if (PyErr_Occurred() == NULL &&
            (count < 0 || __builtin_mul_overflow(count, call->arrays[side].parts, &counts[i]) ||
             __builtin_add_overflow(total, counts[i], &total)))
            refuse("count %zu is %zd, which no buffer can hold", i, count);
    }
    Py_DECREF(list);
    return counts != NULL && PyErr_Occurred() == NULL;
}

/* Derives the collective's count from the buffers, and checks that each has the length that the
 * call needs. */
static bool check_sizes(struct call *call)
{
    const int32_t *blocks = call->blocks;
    const size_t first = blocks[0] != MUSTER_BLOCKS_ONE && blocks[1] == MUSTER_BLOCKS_ONE;
    const struct array *measure = &call->arrays[first];
    size_t block = measure->count;
    if (blocks[first] == MUSTER_BLOCKS_ALL && block % (call->size * measure->parts) != 0)
        return refuse("data has %zu elements, which %zu ranks cannot share evenly",
                      block / measure->parts, call->size);
    if (blocks[first] == MUSTER_BLOCKS_ALL)
        block /= call->size;
    for (size_t side = 0; side < 2; side++) {
        if (blocks[side] == MUSTER_BLOCKS_LISTED && !take_counts(call, side))
            return false;
    }
    call->collective.count = block;
    call->collective.in_counts = call->counts[0];
    call->collective.out_counts = call->counts[1];
    /* If both buffers are single blocks of the same size, as in an allreduce, there is nothing left
     * to check. */
    if (blocks[0] == MUSTER_BLOCKS_ONE && blocks[1] == MUSTER_BLOCKS_ONE &&
        call->arrays[1].count == block)
        return true;
    if (!ask_sizes(call))
        return false;
    const size_t needed[2] = {call->sizes.in_count, call->sizes.out_count};
    for (size_t side = 0; side < 2; side++) {
        const struct array *array = &call->arrays[side];
        if (blocks[side] != MUSTER_BLOCKS_NONE && array->count != needed[side])
            return refuse("%s has %zu elements, but this %s needs %zu", array_names[side],
                          array->count / array->parts, method_names[call->collective.operation],
                          needed[side] / array->parts);
    }
    return true;
}

static bool prepare(struct call *call)
{
    muster_collective *collective = &call->collective;
    const long operation = PyLong_AsLong(call->given[OPERATION]);
    const Py_ssize_t root = PyNumber_AsSsize_t(call->given[ROOT], NULL);
    collective->timeout_ms = PyLong_AsLongLong(call->given[TIMEOUT_MS]);
    if (PyErr_Occurred() != NULL)
        return false;
    if (operation < 1 || (size_t)operation >= Py_ARRAY_LENGTH(method_names))
        return refuse("operation is %ld, which is no collective", operation);
    if (root < 0 || (size_t)root >= call->size)
        return refuse("root is %zd, but the ranks are 0 to %zu", root, call->size - 1);
    collective->operation = (muster_operation)operation;
    collective->root = (int32_t)root;
    return operation == MUSTER_BARRIER ||
           (ask_blocks(call) && take_arrays(call) && (!call->sizes.is_reduction || take_op(call)) &&
            check_sizes(call));
}

/* Counts a collective that this rank refused, by making a start that the library refuses too.
 * Otherwise this rank's next call would be paired with the call that the other ranks are in. */
static void count_refusal(struct comm *self)
{
    muster_start(self->handle, NULL, NULL, NULL);
}

/* Starts the collective. request->handle stays NULL if the call was refused, or has already ended
 * inline. */
static muster_status start(struct request *request, const muster_collective *collective,
                           bool is_inline, muster_error *error)
{
    muster_comm *comm = request->comm->handle;
    muster_request *handle;
    muster_status status;
    if (is_inline)
        RELEASED(status = muster_start_inline(comm, collective, &handle, error));
    else
        status = muster_start(comm, collective, &handle, error);
    if (status != MUSTER_OK)
        return status;
    if (is_inline && muster_request_test(handle))
        return muster_request_wait(handle, error);
    request->handle = handle;
    request_note_copies(request);
    return MUSTER_OK;
}

PyObject *collective_call(struct comm *self, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENT_COUNT);
    const long mode = PyLong_AsLong(arguments[MODE]);
    const bool is_started = mode != MODE_BLOCKING;
    if (mode < 0 || !comm_enter(self, true))
        return NULL;
    struct request *request = is_started ? request_new(self) : NULL;
    struct array arrays[2] = {0};
    struct call call = {.comm = self,
                        .given = arguments,
                        .collective = {sizeof call.collective},
                        .rank = (size_t)muster_comm_rank(self->handle),
                        .size = (size_t)muster_comm_size(self->handle),
                        .arrays = request != NULL ? request->arrays : arrays};
    muster_error error;
    muster_status status = MUSTER_OK;
    if ((is_started && request == NULL) || !prepare(&call))
        count_refusal(self);
    else if (request != NULL)
        status = start(request, &call.collective, mode == MODE_INLINE, &error);
    else
        RELEASED(status = muster_run(self->handle, &call.collective, &error));
    /* A call that has ended implies that earlier requests have ended too, so write their strided
     * results back now. */
    if (self->copying > 0 && (request == NULL || request->handle == NULL))
        requests_collect(self);
    PyMem_Free(call.counts[0]);
    PyMem_Free(call.counts[1]);
    array_release(&arrays[0]);
    array_release(&arrays[1]);
    if (request != NULL && request->handle == NULL) {
        request_drop(request);
        Py_CLEAR(request);
    }
    if (comm_leave(self, true, status, &error))
        return request != NULL ? (PyObject *)request : Py_NewRef(Py_None);
    Py_XDECREF(request);
    return NULL;
}

PyObject *collective_skip(struct comm *self, PyObject *nothing)
{
    (void)nothing;
    if (!self->is_closed && !self->is_busy)
        count_refusal(self);
    Py_RETURN_NONE;
}

static PyObject *split_strings(const muster_gathered *gathered, int32_t size)
{
    PyObject *list = PyList_New(size);
    for (int32_t rank = 0; list != NULL && rank < size; rank++) {
        const size_t *offsets = gathered->offsets + rank;
        PyObject *string = PyBytes_FromStringAndSize((const char *)gathered->data + offsets[0],
                                                     (Py_ssize_t)(offsets[1] - offsets[0]));
        if (string == NULL || PyList_SetItem(list, rank, string) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *collective_gather_bytes(struct comm *self, PyObject *data)
{
    const int32_t size = muster_comm_size(self->handle);
    struct array array = {0};
    muster_gathered *gathered = NULL;
    PyObject *list = NULL;
    if (!array_take(&array, data, "data", false, Py_None)) {
        Py_XDECREF(collective_skip(self, NULL));
        Py_XDECREF(collective_skip(self, NULL));
    } else if (COMM_CALL(self, muster_allgather_bytes(self->handle, array.view.buf,
                                                      (size_t)array.view.len, &gathered, &error))) {
        list = split_strings(gathered, size);
    }
    muster_gathered_free(gathered);
    array_release(&array);
    return list;
}

PyObject *collective_sync_state(struct comm *self, PyObject *state)
{
    struct array array = {0};
    const bool is_taken = array_take(&array, state, "state", true, Py_None);
    if (!is_taken)
        Py_XDECREF(collective_skip(self, NULL));
    const bool has_worked =
        is_taken && COMM_CALL(self, muster_comm_sync_state(self->handle, array.view.buf,
                                                           (size_t)array.view.len, &error));
    array_release(&array);
    return has_worked ? Py_NewRef(Py_None) : NULL;
}

/* Running an instance is an ordinary collective call, so this frees the library's instance, and
 * returns only its source and its implementation. `like` is an array of the element type, and the
 * shape arrives as packed bytes. */
PyObject *collective_resolve(struct comm *self, PyObject *arguments)
{
    const char *key;
    PyObject *like, *dtype, *op;
    Py_ssize_t shape_bytes;
    muster_instance_options options = {sizeof options};
    if (!PyArg_ParseTuple(arguments, "siOOOpy#", &key, &options.operation, &like, &dtype, &op,
                          &options.is_source, &options.shape, &shape_bytes))
        return NULL;
    options.dimensions = (size_t)shape_bytes / sizeof *options.shape;
    struct array array = {0};
    muster_instance *instance = NULL;
    const bool is_taken = array_take(&array, like, "dtype", false, dtype);
    options.dtype = array.dtype;
    array_release(&array);
    PyObject *agreed = is_taken && (options.op = choose_name(op, op_names, "op")) != 0 &&
                               COMM_CALL(self, muster_instance_resolve(self->handle, key, &options,
                                                                       &instance, &error))
                           ? Py_BuildValue("is", muster_instance_source(instance),
                                           muster_instance_implementation(instance))
                           : NULL;
    muster_instance_free(instance);
    return agreed;
}
