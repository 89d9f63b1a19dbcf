#include "client/node/attachment.h"

#include "client/node/node.h"
#include "client/node/node_clock.h"
#include "client/node/scheduler_call.h"
#include "common/base/clock.h"
#include "common/config/settings.h"

muster_status attachment_open(muster_node *node, struct node_facts *out, muster_error *error)
{
    const muster_status status = node_check_handle(node, error);
    if (status != MUSTER_OK)
        return status;
    if (atomic_exchange(&node->attachment.is_taken, true))
        return error_set(error, MUSTER_FAILED_PRECONDITION, "the node has a handle already");
    node->shared.references++;
    *out = (struct node_facts){.id = node->id,
                               .job = node->job,
                               .lease = node->lease,
                               .is_server = settings_number(&node->settings, SETTING_ROLE) ==
                                            MUSTER_ROLE_SERVER};
    return MUSTER_OK;
}

void attachment_close(muster_node *node)
{
    node->attachment.is_taken = false;
    node_release(node);
}

void attachment_on_finish(muster_node *node, void (*callback)(void *context), void *context)
{
    attachment_lock(node);
    node->attachment.before_finish = callback;
    node->attachment.context = context;
    attachment_unlock(node);
}

void attachment_lock(muster_node *node)
{
    pthread_mutex_lock(&node->attachment.mutex);
}

void attachment_unlock(muster_node *node)
{
    pthread_mutex_unlock(&node->attachment.mutex);
}

bool attachment_is_inherited(const muster_node *node)
{
    return node_check_fork(node, NULL) != MUSTER_OK;
}

muster_status attachment_check_usable(const muster_node *node, muster_error *error)
{
    if (node->shared.is_closing || node->shared.has_finished)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "its node %s",
                         node->shared.is_closing ? "was freed" : "has finished");
    return node_check_fork(node, error);
}

muster_status attachment_check_failure(const muster_node *node, muster_error *error)
{
    return node->shared.has_failed ? error_copy(error, &node->shared.failure) : MUSTER_OK;
}

bool attachment_is_told_to_leave(const muster_node *node)
{
    return node->shared.has_heard_of_removal;
}

int64_t attachment_clock_ms(muster_node *node)
{
    return node_clock_ms(node);
}

muster_status attachment_pause(muster_node *node, int64_t pause_ms, muster_error *error)
{
    static const atomic_bool never;
    return node_await(node, &never, clock_now_ms() + MIN(pause_ms, INTERRUPT_POLL_MS), error);
}
