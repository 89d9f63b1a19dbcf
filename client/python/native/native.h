/* muster._native: the C API, with just enough around it that Python cannot misuse memory. The
 * package's own classes give it names, defaults and types.
 *
 * Every field here is guarded by the GIL unless it is atomic. A handle is freed once it has been
 * closed and its last call has returned, so closing it from another thread is safe. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <muster/muster.h>
#include <stdatomic.h>
#include <stdbool.h>

struct node {
    PyObject ob_base;
    muster_node *handle;
    int calls;
    atomic_bool is_closed;
    atomic_bool is_exiting; /* The interpreter has gone, so no callback may use it. */
};

struct comm {
    PyObject ob_base;
    muster_comm *handle;
    muster_cuda *cuda; /* From its first call on GPU memory. */
    struct node *node;
    int calls;
    bool is_closed;
    bool is_busy;          /* In a call that the library takes from one thread at a time. */
    PyObject *requests;    /* A set of those that have not been waited for, with their buffers. */
    Py_ssize_t collect_at; /* How many of those make it look for ones that have ended. */
    Py_ssize_t copying;    /* How many of those work on a copy of a strided array. */
    int ending_fd;         /* An eventfd for the requests that are watched, or -1. */
    PyObject *reductions;  /* A list. */
    PyObject *exception;   /* That one of those raised, or NULL. */
};

/* A buffer that was checked. It is empty for None. */
struct array {
    Py_buffer view;
    PyObject *strided; /* If the view is of a copy that the call writes to: the original. */
    muster_dtype dtype;
    size_t count; /* Of that type. */
    size_t parts; /* How many of those make one of the caller's elements. */
    char kind;    /* 'n' for numbers, 'c' for complex ones, '?' for truths, or 'x' for the rest. */
};

struct request {
    PyObject ob_base;
    muster_request *handle; /* NULL once it has ended, and `error` says how. */
    struct comm *comm;
    struct array arrays[2];
    muster_received received; /* Of a message. Its rank is -1 for a collective. */
    bool is_waited_for;
    bool is_copying;
    bool is_watched_late;  /* While another thread had the handle, which then tells of the end. */
    atomic_bool has_ended; /* Set by the library's thread, if the request is watched. */
    muster_error error;
};

struct reduction {
    PyObject ob_base;
    struct comm *comm; /* Not a reference, and NULL once that is freed. */
    PyObject *function;
    size_t element_bytes;
    struct array like; /* Released: only its type counts. */
    muster_op op;
};

/* A federated client, or a parameter client. */
struct handle {
    PyObject ob_base;
    void *pointer;
    void (*destroy)(void *pointer);
    struct node *node; /* If it needs one, which is then not freed before it. */
    bool is_busy;
    atomic_bool is_closed;
};

/* One of the library's lists. Each item may point into two buffers. */
struct batch {
    void *items;
    struct array (*arrays)[2];
    size_t count;
};

extern PyTypeObject node_type, comm_type, request_type, reduction_type, borrowed_type, client_type,
    parameters_type;

/* Runs a call of the library's without the GIL. */
#define RELEASED(statement)                                                                        \
    do {                                                                                           \
        PyThreadState *saved_ = PyEval_SaveThread();                                               \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_);                                                              \
    } while (0)

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* module.c. Both raise, and give NULL. The second is for a bad argument, and formats as
 * PyUnicode_FromFormat does. */
PyObject *raise_error(const muster_error *error);
PyObject *refuse(const char *format, ...);

/* False, having raised, unless the call succeeded and no signal handler raised meanwhile. */
bool succeeded(muster_status status, const muster_error *error);

/* None, or NULL. */
PyObject *none_if(bool has_worked);

/* node.c. Every call on a handle goes between an enter, which may raise, and a leave. */
PyObject *node_join(PyObject *module, PyObject *arguments, PyObject *keywords);
bool node_enter(struct node *self);
bool node_leave(struct node *self, muster_status status, const muster_error *error);

#define GUARDED_CALL(kind, self, call)                                                             \
    (kind##_enter(self) && __extension__({                                                         \
         muster_error error;                                                                       \
         muster_status status_;                                                                    \
         RELEASED(status_ = (call));                                                               \
         kind##_leave(self, status_, &error);                                                      \
     }))

#define NODE_CALL(self, call) GUARDED_CALL(node, self, call)

/* exit.c */
PyObject *node_end_at_exit(struct node *self, PyObject *kept);

/* services.c */
typedef PyObject *node_method(struct node *self, PyObject *arguments);
node_method kv_set, kv_append, kv_get, kv_wait, kv_add, kv_compare_and_set, kv_delete, kv_list,
    job_barrier, job_colleagues, job_log, route_register, route_lookup, route_delete, event_next,
    event_send;

/* comm.c. A call that is not exclusive may run beside any other. */
PyObject *comm_form(struct node *node, PyObject *arguments, PyObject *keywords);
bool comm_enter(struct comm *self, bool is_exclusive);
bool comm_leave(struct comm *self, bool is_exclusive, muster_status status,
                const muster_error *error);

/* Raises the error, with the exception of a reduction as its cause. */
PyObject *comm_raise(struct comm *self, const muster_error *error);

#define COMM_CALL(self, call)                                                                      \
    (comm_enter(self, true) && __extension__({                                                     \
         muster_error error;                                                                       \
         muster_status status_;                                                                    \
         RELEASED(status_ = (call));                                                               \
         comm_leave(self, true, status_, &error);                                                  \
     }))

/* arrays.c. `dtype` is None, or the name of the type to take its bytes for. Release an array even
 * if taking it fails. A strided array is copied, and releasing it writes the copy back. */
bool array_take(struct array *array, PyObject *object, const char *name, bool is_written,
                PyObject *dtype);
void array_release(struct array *array);
bool arrays_match_in_type(const struct array *first, const struct array *second);

/* The number of a name in a list that starts at 1 and ends in NULL; or 0, having raised. */
int32_t choose_name(PyObject *name, const char *const *names, const char *what);
extern const char *const dtype_names[], *const op_names[];
extern const size_t dtype_sizes[];

/* borrowed.c */
PyObject *borrowed_new(PyObject *owner, void *address, Py_ssize_t size);
PyObject *borrow(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* collectives.c, cuda.c, messages.c and reduction.c */
typedef PyObject *comm_method(struct comm *self, PyObject *arguments);
PyObject *collective_call(struct comm *self, PyObject *const *arguments, Py_ssize_t count);
comm_method collective_skip, collective_gather_bytes, collective_sync_state, collective_resolve,
    cuda_call, message_start, reduction_add;

/* request.c. A new one has no arrays. Once its call has been started, the communicator keeps it. */
struct request *request_new(struct comm *comm);
void request_drop(struct request *request);

/* Once its call has been started. */
void request_note_copies(struct request *request);

/* Just before the communicator is freed, and just after. */
void requests_collect(struct comm *comm);
void requests_abandon(struct comm *comm);

/* handle.c. The library's callback, whose context is a node or NULL. */
int is_interrupted(void *context);

/* A new one has no pointer. Closing one ends the call that another thread waits in. */
struct handle *handle_new(PyTypeObject *type, void (*destroy)(void *), struct node *node);
bool handle_enter(struct handle *self);
bool handle_leave(struct handle *self, muster_status status, const muster_error *error);
PyObject *handle_close(struct handle *self, PyObject *nothing);
void handle_dealloc(struct handle *self);

#define HANDLE_CALL(self, call) GUARDED_CALL(handle, self, call)

/* batch.c. Start from zero, and release a batch even if taking it fails. */
typedef bool batch_reader(PyObject *row, void *item, struct array *arrays);
bool batch_take(struct batch *batch, PyObject *rows, size_t item_bytes, batch_reader *read);
void batch_release(struct batch *batch);

/* models.c. Giving a model hands it over: it is freed with the last of its buffers. */
PyObject *model_give(bool has_worked, muster_model *model);
bool tensors_take(struct batch *batch, PyObject *rows);
PyObject *model_read(PyObject *module, PyObject *arguments);
PyObject *model_write(PyObject *module, PyObject *arguments);

/* federated.c and parameters.c */
PyObject *parameters_open(struct node *node, PyObject *arguments);
PyObject *client_new(PyObject *module, PyObject *arguments, PyObject *keywords);
