#include "common/base/thread_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/thread.h"

/* Waking a thread takes about as long as a task. So a thread stays awake for this long after its
 * last task, which covers the gap between two calls of one transfer. */
enum {
    AWAKE_NS = 200000
};

struct pool_thread {
    struct thread_pool *pool;
    pthread_t handle;
    atomic_bool must_stop;
};

struct thread_pool {
    struct pool_thread threads[LIMIT_LINK_THREADS];
    _Atomic uint32_t size;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    _Atomic uint32_t sleepers;

    /* The caller that has set `is_taken` owns the fields below. A thread reads `task` and `context`
     * only after it has claimed an index, and the call cannot end before that task has. */
    atomic_bool is_taken;
    pool_task *task;
    void *context;
    _Atomic uint32_t unclaimed;
    _Atomic uint32_t unfinished;
};

/* Returns false if no task is left to start. */
static bool run_one_task(struct thread_pool *pool)
{
    uint32_t left = pool->unclaimed;
    while (left > 0 && !atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
        continue;
    if (left == 0)
        return false;
    pool->task(pool->context, left - 1);
    pool->unfinished--;
    return true;
}

/* A sleeper counts itself and then looks for work; a caller posts work and then looks for sleepers.
 * Both use sequentially consistent order, so at least one sees the other. */
static void sleep_until_needed(struct pool_thread *self)
{
    struct thread_pool *pool = self->pool;
    pthread_mutex_lock(&pool->mutex);
    pool->sleepers++;
    if (pool->unclaimed == 0 && !self->must_stop)
        pthread_cond_wait(&pool->has_work, &pool->mutex);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->mutex);
}

static void wake_all(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->mutex);
}

static void *run_thread(void *context)
{
    struct pool_thread *self = context;
    for (int64_t sleep_ns = 0; !self->must_stop;) {
        const bool has_worked = run_one_task(self->pool);
        if (!has_worked && clock_now_ns() < sleep_ns) {
            sched_yield();
            continue;
        }
        if (!has_worked)
            sleep_until_needed(self);
        sleep_ns = clock_now_ns() + AWAKE_NS;
    }
    return NULL;
}

void thread_pool_run(struct thread_pool *pool, pool_task *task, void *context, uint32_t count)
{
    if (count < 2 || pool->size == 0 || atomic_exchange(&pool->is_taken, true)) {
        for (uint32_t index = 0; index < count; index++)
            task(context, index);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->unfinished = count;
    pool->unclaimed = count;
    if (pool->sleepers > 0)
        wake_all(pool);
    while (run_one_task(pool))
        continue;
    while (pool->unfinished > 0)
        sched_yield();
    pool->is_taken = false;
}

uint32_t thread_pool_size(const struct thread_pool *pool)
{
    return pool->size;
}

void thread_pool_resize(struct thread_pool *pool, uint32_t size)
{
    while (pool->size > size) {
        struct pool_thread *last = &pool->threads[--pool->size];
        last->must_stop = true;
        wake_all(pool);
        pthread_join(last->handle, NULL);
    }
    while (pool->size < size) {
        struct pool_thread *next = &pool->threads[pool->size];
        next->pool = pool;
        next->must_stop = false;
        if (thread_start(&next->handle, "muster-stripes", run_thread, next, NULL) != MUSTER_OK)
            return;
        pool->size++;
    }
}

int64_t thread_pool_used_ns(const struct thread_pool *pool)
{
    int64_t total_ns = 0;
    for (uint32_t i = 0; i < pool->size; i++) {
        clockid_t clock;
        struct timespec used;
        if (pthread_getcpuclockid(pool->threads[i].handle, &clock) == 0 &&
            clock_gettime(clock, &used) == 0)
            total_ns += used.tv_sec * 1000000000 + used.tv_nsec;
    }
    return total_ns;
}

struct thread_pool *thread_pool_new(void)
{
    struct thread_pool *pool = calloc(1, sizeof *pool);
    if (pool != NULL) {
        pthread_mutex_init(&pool->mutex, NULL);
        thread_condition_init(&pool->has_work);
    }
    return pool;
}

void thread_pool_free(struct thread_pool *pool)
{
    if (pool == NULL)
        return;
    thread_pool_resize(pool, 0);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}
