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

void thread_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

bool thread_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ms)
{
    const struct timespec deadline = {.tv_sec = deadline_ms / 1000,
                                      .tv_nsec = deadline_ms % 1000 * 1000000};
    return pthread_cond_timedwait(condition, mutex, &deadline) == 0;
}
