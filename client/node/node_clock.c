#include "client/node/node_clock.h"

#include "client/node/node.h"
#include "common/base/clock.h"

void node_clock_init(muster_node *node)
{
    pthread_mutex_init(&node->clock.mutex, NULL);
    node->clock.now_ms = node->clock.read_ms = clock_now_ms();
}

void node_clock_set_period(muster_node *node, int64_t period_ms)
{
    pthread_mutex_lock(&node->clock.mutex);
    node->clock.period_ms = period_ms;
    pthread_mutex_unlock(&node->clock.mutex);
}

int64_t node_clock_ms(muster_node *node)
{
    pthread_mutex_lock(&node->clock.mutex);
    const int64_t now_ms = clock_now_ms();
    const int64_t longest_gap_ms = node->clock.period_ms + STOPWATCH_LONGEST_GAP_NS / 1000000;
    if (!node->shared.is_job_suspended)
        node->clock.now_ms += MIN(now_ms - node->clock.read_ms, longest_gap_ms);
    node->clock.read_ms = now_ms;
    const int64_t clock_ms = node->clock.now_ms;
    pthread_mutex_unlock(&node->clock.mutex);
    return clock_ms;
}

int64_t node_stopwatch_ms(const muster_node *node, struct stopwatch *watch)
{
    return stopwatch_read_ns(watch, clock_now_ns(), node->shared.is_job_suspended) / 1000000;
}

int64_t muster_node_clock_ms(muster_node *node)
{
    const bool has_heartbeats = node_check_handle(node, NULL) == MUSTER_OK && node->control != NULL;
    return has_heartbeats ? node_clock_ms(node) : clock_now_ms();
}

/* The clock is read first, so that the time up to now is counted under the old state. */
void node_clock_set_suspended(muster_node *node, bool is_suspended)
{
    node_clock_ms(node);
    node->shared.is_job_suspended = is_suspended;
}
