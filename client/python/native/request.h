/* A communicator's set of started calls. The set keeps each request, and so its buffers, alive
 * until the call has ended. request_type.c has the methods. */
#pragma once

#include "client/python/native/arrays.h"
#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"

/* The GIL guards every field that is not atomic. */
struct request {
    PyObject ob_base;
    muster_request *handle; /* NULL once the call has ended; `error` then has the outcome. */
    struct comm *comm;
    struct array arrays[2];
    muster_received received; /* The message's peer and size. The rank is -1 for a collective. */
    bool is_waited_for;
    bool is_copying;
    /* A watch began while another thread was waiting for the handle, so that thread must signal the
     * end. */
    bool is_watched_late;
    atomic_bool has_ended; /* Set by the library's thread, if the request is watched. */
    muster_error error;
};

/* Releases the request's arrays, and removes it from its communicator's set. */
void request_drop(struct request *request);

/* Counts the request in `copying` if it has strided arrays. Call it once the call has started. */
void request_note_copies(struct request *request);

/* Marks a watched request as ended, and writes to the eventfd. It may run on a thread of the
 * library, without the GIL. */
void request_signal_end(void *context);

/* Drops the requests that have ended and that no thread is waiting for. */
void requests_collect(struct comm *comm);

/* Fails and drops the remaining requests, after the library's communicator has been freed. */
void requests_abandon(struct comm *comm);
