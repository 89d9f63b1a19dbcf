#include "client/mesh/pool_sizer.h"

#include <stdlib.h>

#include "client/process/cores.h"
#include "common/base/clock.h"
#include "common/base/thread_pool.h"

enum {
    FIRST_PERIOD_MS = 100,
    PERIOD_MS = 1000
};

struct pool_sizer {
    const muster_node *node;
    struct thread_pool *pool;
    struct core_mask cores;
    struct event *timer;
    /* The readings at the start of the period. */
    int64_t read_ms;
    int64_t idle_ms;
    int64_t used_ns;
};

/* The host's ranks share its cores, and are taken to share one quota. One of the cores is for the
 * thread that makes the call. */
static uint32_t count_useful_threads(const muster_node *node, const struct core_mask *cores)
{
    const uint32_t share =
        MIN(node->quota_cores, node->loop.their_cores) / MAX(node->loop.most_local_members, 1);
    const uint32_t stripes = (uint32_t)settings_number(&node->settings, SETTING_STRIPES);
    const uint32_t usable = MIN(MIN(core_mask_count(cores), share), stripes);
    return usable > 0 ? usable - 1 : 0;
}

static void begin_period(struct pool_sizer *sizer, int64_t idle_ms, int64_t period_ms)
{
    sizer->read_ms = clock_now_ms();
    sizer->idle_ms = idle_ms;
    sizer->used_ns = thread_pool_used_ns(sizer->pool);
    loop_after(sizer->timer, period_ms);
}

/* A core counts as free if it is idle for three quarters of the time. */
static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct pool_sizer *sizer = context;
    const int64_t idle_ms = cores_idle_ms("", &sizer->cores);
    const int64_t passed_ms = MAX(clock_now_ms() - sizer->read_ms, 1);
    const int64_t free_ms = MAX(idle_ms - sizer->idle_ms, 0) +
                            (thread_pool_used_ns(sizer->pool) - sizer->used_ns) / 1000000;
    thread_pool_resize(sizer->pool,
                       (uint32_t)MIN((free_ms + passed_ms / 4) / passed_ms,
                                     count_useful_threads(sizer->node, &sizer->cores)));
    begin_period(sizer, idle_ms, PERIOD_MS);
}

void pool_sizer_start(muster_node *node)
{
    if (settings_has(&node->settings, SETTING_LINK_THREADS)) {
        thread_pool_resize(node->stripe_pool,
                           (uint32_t)settings_number(&node->settings, SETTING_LINK_THREADS));
        return;
    }
    const struct core_mask cores = core_mask_own();
    const bool is_needed = node->loop.pool_sizer == NULL && count_useful_threads(node, &cores) > 0;
    struct pool_sizer *sizer = is_needed ? malloc(sizeof *sizer) : NULL;
    if (sizer == NULL)
        return;
    *sizer =
        (struct pool_sizer){.node = node,
                            .pool = node->stripe_pool,
                            .cores = cores,
                            .timer = evtimer_new(control_loop(node->control), on_timer, sizer)};
    if (sizer->timer == NULL) {
        free(sizer);
        return;
    }
    node->loop.pool_sizer = sizer;
    begin_period(sizer, cores_idle_ms("", &cores), FIRST_PERIOD_MS);
}

void pool_sizer_stop(muster_node *node)
{
    if (node->loop.pool_sizer != NULL)
        loop_event_free(node->loop.pool_sizer->timer);
    free(node->loop.pool_sizer);
    node->loop.pool_sizer = NULL;
    thread_pool_resize(node->stripe_pool, 0);
}
