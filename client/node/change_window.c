#include "client/node/change_window.h"

#include "client/node/control.h"
#include "client/node/node_state.h"
#include "client/node/scheduler_call.h"
#include "common/base/clock.h"

static bool has_room(const struct change_window *window)
{
    const struct change_ticket *oldest = list_first(&window->running);
    return oldest == NULL || window->count + 1 - oldest->number < LIMIT_RECEIPTS / 2;
}

static void admit(struct change_window *window, struct change_ticket *ticket)
{
    ticket->number = ++window->count;
    list_append(&window->running, &ticket->in_window, ticket);
}

muster_status change_window_enter(muster_node *node, struct change_ticket *ticket,
                                  muster_error *error)
{
    struct change_window *window = &node->changes;
    *ticket = (struct change_ticket){0};
    pthread_mutex_lock(&window->mutex);
    const bool must_wait = !has_room(window);
    if (must_wait)
        list_append(&window->waiting, &ticket->in_window, ticket);
    else
        admit(window, ticket);
    pthread_mutex_unlock(&window->mutex);
    /* This wait needs no deadline, because each of the earlier changes has one. */
    return must_wait ? node_await(node, &ticket->may_start, DEADLINE_NEVER, error) : MUSTER_OK;
}

void change_window_leave(muster_node *node, struct change_ticket *ticket)
{
    struct change_window *window = &node->changes;
    pthread_mutex_lock(&window->mutex);
    list_remove(&ticket->in_window);
    while (window->waiting.count > 0 && has_room(window)) {
        struct change_ticket *next = list_first(&window->waiting);
        admit(window, next);
        control_raise(node->control, &next->may_start);
    }
    pthread_mutex_unlock(&window->mutex);
}
