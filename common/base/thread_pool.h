/* A few threads that help a caller with short tasks, which must not block.
 *
 * The caller runs tasks too, and takes every one that no thread has started. So it never waits for
 * a thread to wake, only for the tasks that are running. Between two calls the threads touch
 * nothing of the caller's. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

typedef void pool_task(void *context, uint32_t index);

/* Makes a pool without threads. Returns NULL if memory ran out. */
struct thread_pool *thread_pool_new(void);

/* Stops the threads, and frees the pool. No call may be running. Accepts NULL. */
void thread_pool_free(struct thread_pool *pool);

/* Runs the task once for each index below `count`, and returns when all have ended. Any thread may
 * call it. While the pool is helping another caller, this one runs its tasks alone. */
void thread_pool_run(struct thread_pool *pool, pool_task *task, void *context, uint32_t count);

/* Gives the number of threads. Any thread may call it. */
uint32_t thread_pool_size(const struct thread_pool *pool);

/* Only one thread at a time may call the functions below. */

/* Starts or stops threads until there are `size`, which is at most LIMIT_LINK_THREADS. If the
 * system refuses a thread, the pool stays smaller. */
void thread_pool_resize(struct thread_pool *pool, uint32_t size);

/* Gives the processor time that the present threads have used. */
int64_t thread_pool_used_ns(const struct thread_pool *pool);
