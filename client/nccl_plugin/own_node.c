#include "client/nccl_plugin/own_node.h"

#include <glob.h>
#include <muster/muster.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/nccl_plugin/networks.h"
#include "common/base/thread.h"

static struct {
    pthread_mutex_t mutex;
    atomic_bool is_joining;
    muster_error refusal; /* Once joining has ended, this says why there may be no network. */
    pid_t pid;
    muster_node *node;
    muster_nccl_attachment *attachment;
} own = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* Whether the program has a node, which joining again under the same id would replace. Every node
 * in a job has a control thread. */
static bool has_program_joined(void)
{
    glob_t threads;
    bool has_joined = false;
    if (glob("/proc/self/task/*/comm", 0, NULL, &threads) != 0)
        return false;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(threads.gl_pathv[i], "re");
        if (file == NULL)
            continue;
        has_joined |=
            fgets(name, sizeof name, file) != NULL && strcmp(name, "muster-control\n") == 0;
        fclose(file);
    }
    globfree(&threads);
    return has_joined;
}

static void end_node(int exit_status, void *context UNUSED)
{
    if (own.pid != getpid())
        return;
    char why[48];
    snprintf(why, sizeof why, "it exited with status %d", exit_status & 0xFF);
    if ((exit_status & 0xFF) != 0)
        muster_node_fail(own.node, why, NULL);
    muster_nccl_detach(own.attachment);
    if ((exit_status & 0xFF) == 0)
        muster_node_finish(own.node, NULL);
    muster_node_free(own.node);
}

static muster_status join(muster_error *error)
{
    /* NCCL's own networks do not wait for other ranks at the end either. */
    const muster_node_options options = {.size = sizeof options, .has_finish_timeout = 1};
    muster_comm *world = NULL;
    own.pid = getpid();
    muster_status status = muster_node_join(&options, &own.node, error);
    if (status == MUSTER_OK && on_exit(end_node, NULL) != 0)
        status = error_no_memory(error);
    if (status == MUSTER_OK)
        status = muster_comm_world(own.node, NULL, &world, error);
    if (status == MUSTER_OK)
        status = muster_nccl_attach(world, &own.attachment, error);
    muster_comm_free(world);
    if (status == MUSTER_OK && networks_is_empty())
        status = error_set(error, MUSTER_FAILED_PRECONDITION,
                           "NCCL_NET_PLUGIN names another file than the one that NCCL has loaded");
    return status;
}

static void *run_join(void *context UNUSED)
{
    muster_error outcome;
    if (join(&outcome) == MUSTER_OK)
        error_set(&outcome, MUSTER_FAILED_PRECONDITION, "the process is exiting");
    pthread_mutex_lock(&own.mutex);
    own.refusal = outcome;
    own.is_joining = false;
    pthread_mutex_unlock(&own.mutex);
    return NULL;
}

static muster_status start_joining(muster_error *error)
{
    if (has_program_joined())
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "this process has joined its job, so it must attach a communicator before "
                         "it uses NCCL: call muster_nccl_attach, or in Python attach_nccl");
    pthread_t thread;
    own.is_joining = true;
    const muster_status status = thread_start(&thread, "muster-join", run_join, NULL, error);
    if (status == MUSTER_OK)
        pthread_detach(thread);
    else
        own.is_joining = false;
    return status;
}

muster_status own_node_provide(bool *is_ready, muster_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&own.mutex);
    *is_ready = !own.is_joining && !networks_is_empty();
    if (!*is_ready && !own.is_joining)
        status = own.refusal.status != MUSTER_OK ? error_copy(error, &own.refusal)
                                                 : start_joining(error);
    pthread_mutex_unlock(&own.mutex);
    return status;
}

bool own_node_is_joining(void)
{
    return own.is_joining;
}
