/* Keeps a node's changes of values, routes, logs and events close enough together that each takes
 * effect once.
 *
 * The scheduler recognises a retry of only the last LIMIT_RECEIPTS changes of a node. While one
 * thread waits to retry, other threads could make more changes than that, and the retry would then
 * be applied a second time. So changes are numbered, and change n does not start until all changes
 * up to n - LIMIT_RECEIPTS / 2 have finished. Fewer than LIMIT_RECEIPTS can then take effect
 * between a change and its retry. */
#pragma once

#include <muster/node.h>

#include <stdatomic.h>
#include <stdint.h>

#include "common/base/list.h"

/* One change's place in the window. It lives on the stack of the thread that makes the change. */
struct change_ticket {
    struct list_entry in_window;
    uint64_t number;
    atomic_bool may_start;
};

/* Waits until the change may start, and fails as node_await does. Call change_window_leave in
 * either case. The node must have a scheduler. */
muster_status change_window_enter(muster_node *node, struct change_ticket *ticket,
                                  muster_error *error);

/* Ends a change, or its wait, and lets waiting changes start. */
void change_window_leave(muster_node *node, struct change_ticket *ticket);
