#include "client/python/native/exit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/python/native/node.h"
#include "client/python/native/request.h"
#include "client/python/native/request_type.h"

struct exit_state {
    pid_t pid;
    struct py_node *node;
    size_t request_count;
    struct request *requests[];
};

/* Calls that were started and never waited for are completed first, because peers need them. */
static muster_status finish(const struct exit_state *exit_state, muster_error *error)
{
    for (size_t i = 0; i < exit_state->request_count; i++) {
        const struct request *request = exit_state->requests[i];
        if (request->handle != NULL && !request->is_waited_for && !request->comm->is_closed)
            muster_request_wait(request->handle, NULL);
    }
    return muster_node_finish(exit_state->node->handle, error);
}

static void end_node(int exit_status, void *context)
{
    struct exit_state *exit_state = context;
    struct py_node *node = exit_state->node;
    if (exit_state->pid != getpid() || node->is_closed)
        return;
    node->is_exiting = true;
    muster_error error;
    if ((exit_status & 0xFF) != 0) {
        snprintf(error.message, sizeof error.message, "it exited with status %d",
                 exit_status & 0xFF);
        muster_node_fail(node->handle, error.message, NULL);
    } else if (finish(exit_state, &error) != MUSTER_OK) {
        /* Exit with a failure, so that a job that has failed does not look successful. */
        fprintf(stderr, "muster: %s\n", error.message);
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
    /* The node's threads must be at rest before OpenSSL's exit handler frees what they use. */
    if (node->calls == 0)
        muster_node_free(node->handle);
}

PyObject *py_node_end_at_exit(struct py_node *self, PyObject *kept)
{
    if (!PyList_Check(kept))
        return PyErr_Format(PyExc_TypeError, "expected a list");
    const size_t count = (size_t)PyList_GET_SIZE(kept);
    struct exit_state *exit_state =
        calloc(1, sizeof *exit_state + count * sizeof(struct request *));
    if (exit_state == NULL)
        return PyErr_NoMemory();
    exit_state->pid = getpid();
    exit_state->node = (struct py_node *)Py_NewRef(self);
    for (size_t i = 0; i < count; i++) {
        PyObject *item = Py_NewRef(PyList_GET_ITEM(kept, (Py_ssize_t)i));
        if (Py_IS_TYPE(item, &request_type))
            exit_state->requests[exit_state->request_count++] = (struct request *)item;
    }
    if (on_exit(end_node, exit_state) == 0)
        Py_RETURN_NONE;
    free(exit_state);
    return PyErr_NoMemory();
}
