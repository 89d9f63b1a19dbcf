/* Ending a node by the status that its process exits with.
 *
 * Python's own exit handlers cannot tell sys.exit(1) from success. The C library's on_exit can, but
 * it runs after the interpreter has gone. So the objects that the handler needs are kept alive for
 * good, and it reads only their C fields. */
#include "native.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct ending {
    pid_t pid;
    struct node *node;
    size_t request_count;
    struct request *requests[];
};

/* Calls that were started and never waited for still take part. */
static muster_status finish(const struct ending *ending, muster_error *error)
{
    for (size_t i = 0; i < ending->request_count; i++) {
        const struct request *request = ending->requests[i];
        if (request->handle != NULL && !request->is_waited_for && !request->comm->is_closed)
            muster_request_wait(request->handle, NULL);
    }
    return muster_node_finish(ending->node->handle, error);
}

static void end_node(int exit_status, void *context)
{
    struct ending *ending = context;
    struct node *node = ending->node;
    if (ending->pid != getpid() || node->is_closed)
        return;
    node->is_exiting = true;
    muster_error error;
    if ((exit_status & 0xFF) != 0) {
        snprintf(error.message, sizeof error.message, "it exited with status %d",
                 exit_status & 0xFF);
        muster_node_fail(node->handle, error.message, NULL);
    } else if (finish(ending, &error) != MUSTER_OK) {
        /* A job that has failed must not look as if it had not. */
        fprintf(stderr, "muster: %s\n", error.message);
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
    /* The node's threads must be at rest before OpenSSL's exit handler frees what they use. */
    if (node->calls == 0)
        muster_node_free(node->handle);
}

/* `kept` is a list of the node's communicators, which stay open so that no peer is told a goodbye
 * before the status is known, and of the requests to wait for if the status is 0. */
PyObject *node_end_at_exit(struct node *self, PyObject *kept)
{
    if (!PyList_Check(kept))
        return PyErr_Format(PyExc_TypeError, "expected a list");
    const size_t count = (size_t)PyList_GET_SIZE(kept);
    struct ending *ending = calloc(1, sizeof *ending + count * sizeof(struct request *));
    if (ending == NULL)
        return PyErr_NoMemory();
    ending->pid = getpid();
    ending->node = (struct node *)Py_NewRef(self);
    for (size_t i = 0; i < count; i++) {
        PyObject *item = Py_NewRef(PyList_GET_ITEM(kept, (Py_ssize_t)i));
        if (Py_IS_TYPE(item, &request_type))
            ending->requests[ending->request_count++] = (struct request *)item;
    }
    if (on_exit(end_node, ending) == 0)
        Py_RETURN_NONE;
    free(ending);
    return PyErr_NoMemory();
}
