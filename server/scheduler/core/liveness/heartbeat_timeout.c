#include "server/scheduler/core/liveness/heartbeat_timeout.h"

#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "common/net/address.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/liveness/stall.h"
#include "server/scheduler/core/membership/blame.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* How many nodes probe a suspect: enough that one is likely to be alive, and few enough that the
 * work does not grow with the job. */
enum {
    PROBERS = 3
};

enum {
    QUEUE_RECHECK_MS = 1000
};

static bool is_watched(const struct node *node)
{
    return run_is_live(node->run) && node->state != NODE_FINISHED && !node_is_gone(node);
}

static int64_t due_ms_of(const struct node *node)
{
    const struct run *run = node->run;
    const int64_t stalled_ms = run->stall.total_ms - node->liveness.heard_stalled_ms;
    const int64_t silence_end_ms = node->liveness.heard_ms + run->settings.node_timeout_ms;
    /* After a stall the grace period does not apply, because the node may have closed its stream
     * only because the scheduler did not answer. */
    const bool has_grace = node->liveness.is_in_grace && stalled_ms == 0;
    return stalled_ms +
           MAX(has_grace ? MIN(node->liveness.grace_end_ms, silence_end_ms) : silence_end_ms,
               node->liveness.suspended_until_ms);
}

/* Returns the time to which the node's loss is put off after a stall, or 0. What the node sent
 * during the stall has yet to be read, and it may have had to dial again. This happens only once,
 * so that repeated stalls cannot keep the node alive for ever. */
static int64_t defer_after_stall(struct node *node)
{
    const struct run *run = node->run;
    const int64_t due_ms =
        run->stall.resumed_ms + MIN(run->settings.node_timeout_ms, LIMIT_RECONNECT_MS);
    if (node->liveness.was_deferred || run->stall.total_ms == node->liveness.heard_stalled_ms ||
        due_ms <= run->scheduler->now_ms)
        return 0;
    node->liveness.was_deferred = true;
    return due_ms;
}

void scheduler_note_queue(struct scheduler *scheduler, int64_t since_ms)
{
    scheduler->queued_since_ms = since_ms;
}

/* Whether the node may have dialled in time and still be waiting for its handshake, which is
 * possible only if it has no event stream. The queue is served in order, so the answer turns
 * false QUEUE_RECHECK_MS after the queue has got past the node's deadline. */
static bool may_await_handshake(struct node *node)
{
    const int64_t since_ms = node->run->scheduler->queued_since_ms;
    const bool was_queued = node->liveness.may_be_queued;
    node->liveness.may_be_queued =
        node->watcher == NULL && since_ms != 0 && since_ms <= due_ms_of(node);
    return was_queued || node->liveness.may_be_queued;
}

static void on_silence(struct timer *timer)
{
    struct node *node = CONTAINER_OF(timer, struct node, liveness.timer);
    struct scheduler *scheduler = node->run->scheduler;
    stall_note(node->run);
    const int64_t due_ms =
        due_ms_of(node) > scheduler->now_ms ? due_ms_of(node) : defer_after_stall(node);
    if (due_ms > scheduler->now_ms) {
        timer_heap_set(&scheduler->timers, timer, due_ms, on_silence);
        return;
    }
    if (may_await_handshake(node)) {
        timer_heap_set(&scheduler->timers, timer, scheduler->now_ms + QUEUE_RECHECK_MS, on_silence);
        return;
    }
    if (node->liveness.is_in_grace) {
        blame_lose_exited(node, LOSS_STREAM_CLOSED);
        return;
    }
    char why[96] = "";
    text_append(why, sizeof why, "no heartbeat for %s",
                text_duration(scheduler->now_ms - node->liveness.heard_ms).text);
    membership_lose(node, why);
}

void liveness_renew(struct node *node)
{
    struct scheduler *scheduler = node->run->scheduler;
    if (!is_watched(node))
        return;

    node->liveness.heard_ms = scheduler->now_ms;
    node->liveness.heard_stalled_ms = node->run->stall.total_ms;
    node->liveness.is_in_grace = node->liveness.may_be_queued = node->liveness.was_deferred = false;
    /* A timer that fires too early sets itself again, which is cheaper than moving it at each call.
     * An `order` of 0 means that the timer is not set. */
    if (node->liveness.timer.order == 0 || node->liveness.timer.due_ms > due_ms_of(node))
        timer_heap_set(&scheduler->timers, &node->liveness.timer, due_ms_of(node), on_silence);
}

void liveness_restore(struct node *node, int64_t allowance_ms)
{
    liveness_renew(node);
    node->liveness.heard_stalled_ms -= allowance_ms;
}

static bool can_be_dialled(const struct node *node)
{
    return node->peer.address[0] != '\0' && node->peer.inbound != INBOUND_NONE &&
           !node->liveness.is_hard_to_reach;
}

static void ask_probers(struct node *suspect)
{
    struct run *run = suspect->run;
    const struct scheduler_effects *effects = &run->scheduler->effects;
    const struct job_event probe = {.type = EVENT_PROBE,
                                    .state = run->state,
                                    .epoch = run->epoch,
                                    .cause.error.rank = -1,
                                    .suspect = suspect};
    const size_t count = MIN(run->probers.count, PROBERS);
    for (size_t i = 0; i < count; i++) {
        struct node *prober = list_first(&run->probers);
        list_append(&run->probers, &prober->in_probers, prober);
        effects->pushed(effects->context, prober->watcher, &probe);
    }
}

void scheduler_unwatch(struct node *node, int64_t now_ms)
{
    struct scheduler *scheduler = node->run->scheduler;
    node->watcher = NULL;
    list_remove(&node->in_probers);
    if (!is_watched(node))
        return;
    node->liveness.is_in_grace = true;
    node->liveness.grace_end_ms = now_ms + LIMIT_STREAM_GRACE_MS;
    timer_heap_set(&scheduler->timers, &node->liveness.timer, due_ms_of(node), on_silence);
    if (can_be_dialled(node))
        ask_probers(node);
}

void scheduler_note_detour(struct node *node)
{
    node->liveness.is_hard_to_reach = true;
    list_remove(&node->in_probers);
}

/* Whether the prober's dial could have reached the node. From another host, a loopback address
 * leads to the prober's own host. */
static bool can_test_address(const struct node *prober, const struct node *node)
{
    struct address address;
    return strcmp(prober->locality, node->locality) == 0 ||
           (address_parse(node->peer.address, ADDRESS_DIAL, &address, NULL) == MUSTER_OK &&
            !address_is_loopback(address.host));
}

void scheduler_report_refusal(struct node *prober, const char *node_id, const char *address)
{
    struct node *node = INDEX_FIND(&prober->run->nodes_by_id, node_id, struct node, id);
    if (node != NULL && is_watched(node) && node->liveness.is_in_grace && can_be_dialled(node) &&
        strcmp(node->peer.address, address) == 0 && can_test_address(prober, node))
        blame_lose_exited(node, LOSS_PORT_CLOSED);
}

muster_status scheduler_renew_lease(struct scheduler *scheduler, const char *lease,
                                    const struct identity *identity, struct node **out,
                                    muster_error *error)
{
    if (lease[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "lease is missing; Register gives one");
    struct node *node = INDEX_FIND(&scheduler->nodes_by_lease, lease, struct node, lease);
    if (node == NULL)
        return error_blame(error, MUSTER_NOT_FOUND, MUSTER_REASON_SCHEDULER_LOST, -1,
                           "the lease is unknown: it is mistyped, its run is long over, or the "
                           "scheduler restarted without --state");
    if (!identity_equals(identity, &node->identity))
        return error_set(error, MUSTER_PERMISSION_DENIED, "the lease was not given to %s",
                         identity_format(identity).text);
    if (node->state == NODE_LOST)
        return error_copy(error, &node->departure.fate);
    if (strcmp(identity->certificate, node->identity.certificate) != 0) {
        node->identity = *identity;
        record_change(node->run, RECORD_NODE, node);
    }
    liveness_renew(node);
    *out = node;
    return MUSTER_OK;
}
