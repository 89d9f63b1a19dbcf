/* A node's measures of time, which leave out the time in which it or its job was suspended. */
#include "client/node/node.h"

#include "common/base/clock.h"

void node_clock_init(muster_node *node)
{
    pthread_mutex_init(&node->clock_mutex, NULL);
    node->clock_ms = node->clock_read_ms = clock_now_ms();
}

void node_clock_set_period(muster_node *node, int64_t period_ms)
{
    pthread_mutex_lock(&node->clock_mutex);
    node->clock_period_ms = period_ms;
    pthread_mutex_unlock(&node->clock_mutex);
}

int64_t node_clock_ms(muster_node *node)
{
    pthread_mutex_lock(&node->clock_mutex);
    const int64_t now_ms = clock_now_ms();
    const int64_t longest_gap_ms = node->clock_period_ms + STOPWATCH_LONGEST_GAP_NS / 1000000;
    if (!node->is_job_suspended)
        node->clock_ms += MIN(now_ms - node->clock_read_ms, longest_gap_ms);
    node->clock_read_ms = now_ms;
    const int64_t clock_ms = node->clock_ms;
    pthread_mutex_unlock(&node->clock_mutex);
    return clock_ms;
}

int64_t node_stopwatch_ms(const muster_node *node, struct stopwatch *watch)
{
    return stopwatch_read_ns(watch, clock_now_ns(), node->is_job_suspended) / 1000000;
}
