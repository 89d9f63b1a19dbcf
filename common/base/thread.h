/* Threads that never receive the host program's signals. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "common/base/error.h"

/* `name` is what top and gdb show: at most 15 bytes. */
muster_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                           void *argument, muster_error *error);

/* Initialises a condition variable whose deadlines are on the monotonic clock. */
void thread_condition_init(pthread_cond_t *condition);

/* Waits on the condition. Returns false once the deadline has passed. */
bool thread_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ms);

/* Tells the processor that this thread is spinning. */
static inline void thread_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
