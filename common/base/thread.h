/* Threads that never receive the host program's signals. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "common/base/error.h"

/* `name` is what top and gdb show: at most 15 bytes. */
muster_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                           void *argument, muster_error *error);

/* A condition whose deadlines are on the monotonic clock. The wait is false once that has passed.
 */
void thread_condition_init(pthread_cond_t *condition);
bool thread_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ms);
