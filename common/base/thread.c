#include "common/base/thread.h"

#include <signal.h>

muster_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                           void *argument, muster_error *error)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure != 0)
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, failure, "start the thread %s", name);
    pthread_setname_np(*thread, name);
    return MUSTER_OK;
}
