/* Threads that never receive the host program's signals. */
#pragma once

#include <pthread.h>

#include "common/base/error.h"

/* `name` is what top and gdb show: at most 15 bytes. */
muster_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                           void *argument, muster_error *error);
