/* Blocked calls. A waiter belongs to a node or to a run's admins, has a timeout, and is queued at
 * the group, instance, barrier or entry that it waits for. */
#pragma once

#include "common/base/error.h"
#include "common/base/list.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"

/* Matches every device in waiter_find. */
enum {
    ANY_DEVICE = -1
};

/* Refuses a timeout that is out of range. Otherwise gives the time to wait, which is at most
 * `max_wait_ms`. A timeout of 0 means the join timeout. */
muster_status waiter_choose_timeout(const struct node *node, int64_t timeout_ms,
                                    int64_t max_wait_ms, int64_t *out_ms, muster_error *error);

/* Makes a waiter that is in no queue yet, unless a limit on blocked calls is reached. `node` is
 * NULL for an admin. `overdue` fires at the timeout, and must end the waiter. */
muster_status waiter_new(struct run *run, struct node *node, void *caller, int64_t timeout_ms,
                         void (*overdue)(struct timer *), struct waiter **out, muster_error *error);

/* Returns the node's first blocked call on this group for the device, which may be ANY_DEVICE; or
 * NULL. */
struct waiter *waiter_find(const struct node *node, const struct group *group, int32_t device);

/* Returns the waiter if the node still has it, and otherwise NULL. The waiter may have been
 * freed. */
struct waiter *waiter_if_pending(const struct node *node, const struct waiter *waiter);

/* Frees a waiter without answering its caller. */
void scheduler_withdraw(struct waiter *waiter);

/* Returns whether the run's `cache.missing` is a recent description of who is missing from `from`.
 * If not, the caller must fill in its `words`. This keeps the cost down when all nodes of a large
 * job time out together. */
bool waiter_reuse_missing(const struct waiter *waiter, const void *from);

/* Answers the caller with the error, and frees the waiter. */
void waiter_refuse(struct waiter *waiter, const muster_error *error);

/* Refuses every waiter in the list. */
void waiter_refuse_all(struct list *waiters, const muster_error *error);
