/* Python's C API and Muster's, with the macros that the whole module uses. Python.h must come
 * before any system header, so every other header here includes this one. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <muster/muster.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Runs a statement, usually a call of the library, without the GIL. */
#define RELEASED(statement)                                                                        \
    do {                                                                                           \
        PyThreadState *saved_ = PyEval_SaveThread();                                               \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_);                                                              \
    } while (0)

/* Casts a function for a PyMethodDef. */
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* Runs `call` without the GIL, between KIND_enter and KIND_leave. `call` may use the variable
 * `error`. The result is false if an exception is set. */
#define GUARDED_CALL(kind, self, call)                                                             \
    (kind##_enter(self) && __extension__({                                                         \
         muster_error error;                                                                       \
         muster_status status_;                                                                    \
         RELEASED(status_ = (call));                                                               \
         kind##_leave(self, status_, &error);                                                      \
     }))
