/* The lifetime of a communicator object. The library's communicator is freed once the object has
 * been closed and its last call has returned, so another thread may close it. comm_type.c has the
 * methods. */
#pragma once

#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"

/* Begins a call, or raises and returns false. Only one exclusive call may be in progress; other
 * calls may run beside any call. */
bool comm_enter(struct comm *self, bool is_exclusive);

/* Ends a call, and raises its error if it failed. Returns false if an exception is set. */
bool comm_leave(struct comm *self, bool is_exclusive, muster_status status,
                const muster_error *error);

/* Raises the error, and returns NULL. If a Python reduction has raised an exception, that becomes
 * the error's __cause__. */
PyObject *comm_raise(struct comm *self, const muster_error *error);

/* Like GUARDED_CALL, for an exclusive call. */
#define COMM_CALL(self, call)                                                                      \
    (comm_enter(self, true) && __extension__({                                                     \
         muster_error error;                                                                       \
         muster_status status_;                                                                    \
         RELEASED(status_ = (call));                                                               \
         comm_leave(self, true, status_, &error);                                                  \
     }))

/* Closes the communicator. Calls in progress are aborted, so that they return soon, and the last of
 * them frees it. */
PyObject *py_comm_close(struct comm *self, PyObject *nothing);
void py_comm_dealloc(struct comm *self);
