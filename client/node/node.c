#include "client/node/node.h"

#include "common/base/thread_pool.h"
#include <errno.h>
#include <stdlib.h>

#include "client/node/control.h"
#include "client/node/event_queue.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/config/settings.h"
#include "common/trust/credentials.h"

const char *muster_version(void)
{
    return MUSTER_VERSION_TEXT;
}

const char *muster_status_name(muster_status status)
{
    return error_status_name(status);
}

muster_status node_check_fork(const muster_node *node, muster_error *error)
{
    if (node->fork_count == descriptor_fork_count())
        return MUSTER_OK;
    return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_FORKED, -1,
                       "the handle belongs to the process that forked this one");
}

muster_status node_check_interrupt(const muster_node *node, muster_error *error)
{
    if (node->interrupted == NULL || node->interrupted(node->interrupted_context) == 0)
        return MUSTER_OK;
    return error_blame(error, MUSTER_CANCELLED, MUSTER_REASON_INTERRUPTED, -1, "interrupted");
}

muster_status node_check_handle(const muster_node *node, muster_error *error)
{
    return node != NULL ? node_check_fork(node, error)
                        : error_set(error, MUSTER_INVALID_ARGUMENT, "the node is NULL");
}

int64_t node_scheduler_deadline_ms(const muster_node *node)
{
    return clock_now_ms() + settings_number(&node->settings, SETTING_SCHEDULER_TIMEOUT);
}

void node_take_rank(muster_node *node, int32_t rank, uint64_t epoch)
{
    if (epoch >= node->loop.rank_epoch) {
        node->shared.rank = rank;
        node->loop.rank_epoch = epoch;
    }
    if (!node->shared.is_placed)
        control_raise(node->control, &node->shared.is_placed);
}

void node_release(muster_node *node)
{
    if (--node->shared.references > 0)
        return;
    control_free(node->control);
    thread_pool_free(node->stripe_pool);
    event_queue_free(node->events);
    credentials_release(node->credentials);
    SSL_CTX_free(node->peer_tls);
    pthread_mutex_destroy(&node->clock.mutex);
    pthread_mutex_destroy(&node->attachment.mutex);
    pthread_mutex_destroy(&node->changes.mutex);
    free(node);
}

const char *muster_node_id(const muster_node *node)
{
    return node != NULL ? node->id : "";
}

int32_t muster_node_rank(const muster_node *node)
{
    return node != NULL ? node->shared.rank : -1;
}

const char *muster_node_job(const muster_node *node)
{
    return node != NULL ? node->job : "";
}
