#include "server/scheduler/core/membership/node_lifecycle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/services/receipts.h"
#include "server/scheduler/core/services/table.h"
#include "server/scheduler/core/waiter.h"

struct node *node_new(struct run *run, const struct registration *request)
{
    struct node contents = {
        .number = run->node_count + 1,
        .identity = *request->identity,
        .role = (enum role)request->role,
        .state = NODE_SPARE,
        .rank = -1,
        .requested_rank = request->has_rank ? request->rank : -1,
        .is_rank_reserved = request->is_rank_reserved,
        .join_timeout_ms = request->join_timeout_ms,
        .prior_events = run->event_log.total,
        .process.cpu_mask_size = request->cpu_mask_size,
        .process.pid = request->pid,
        .features.can_probe = request->can_probe,
        .features.can_pass_members = request->can_pass_members,
        .features.can_take_signals = request->can_take_signals,
        .features.has_long_transfers = request->has_long_transfers,
        .peer.inbound = (enum inbound)request->inbound,
    };
    TEXT_COPY(contents.id, request->node_id);
    TEXT_COPY(contents.incarnation, request->incarnation);
    TEXT_COPY(contents.locality, request->locality);
    TEXT_COPY(contents.peer.address, request->address);
    TEXT_COPY(contents.peer.fingerprint, request->fingerprint);
    TEXT_COPY(contents.process.version, request->version);
    TEXT_COPY(contents.process.launcher_id, request->launcher_id);
    if (request->cpu_mask_size > 0)
        memcpy(contents.process.cpu_mask, request->cpu_mask, request->cpu_mask_size);
    scheduler_random_hex(run->scheduler, contents.lease, TOKEN_DIGITS);
    return node_from_contents(run, &contents);
}

struct node *node_from_contents(struct run *run, const struct node *contents)
{
    struct node *node = malloc(sizeof *node);
    if (node == NULL)
        return NULL;
    *node = *contents;
    node->run = run;
    if (!index_add(&run->scheduler->nodes_by_lease, node->lease)) {
        free(node);
        return NULL;
    }
    if (node->process.launcher_id[0] != '\0') {
        text_append(node->process.launcher_key, sizeof node->process.launcher_key,
                    "%s\t%016" PRIx64, node->process.launcher_id, node->number);
        if (!index_add(&run->nodes_by_launcher, node->process.launcher_key)) {
            node_free(node);
            return NULL;
        }
    }
    run->node_count = MAX(run->node_count, node->number);
    return node;
}

void node_free(struct node *node)
{
    LIST_EACH (struct waiter, waiter, &node->waiters, in_node)
        scheduler_withdraw(waiter);
    node_stop_liveness(node);
    receipts_drop(node->run, &node->receipts);
    index_remove(&node->run->scheduler->nodes_by_lease, node->lease);
    index_remove(&node->run->nodes_by_id, node->id);
    index_remove(&node->run->nodes_by_launcher, node->process.launcher_key);
    free(node->run->cache.waits);
    node->run->cache.waits = NULL;
    list_remove(&node->in_run);
    list_remove(&node->in_spares);
    free(node->diagnosis.failure_message);
    free(node);
}

void node_deactivate(struct node *node)
{
    muster_error why;
    node_check_present(node, &why);
    record_notable(node->run, RECORD_NODE, node);
    timer_heap_cancel(&node->run->scheduler->timers, &node->liveness.timer);
    node->diagnosis.call.communicator_id = 0;
    waiter_refuse_all(&node->waiters, &why);
    const struct entry *route;
    while ((route = list_first(&node->routes)) != NULL)
        table_delete(route->table, route->key);
    /* A node that has finished with a rank keeps its stream, to learn how the run ends. */
    if (node_is_gone(node) || node->rank < 0) {
        events_end_stream(node, node_is_gone(node) ? &why : NULL);
        receipts_drop(node->run, &node->receipts);
    }
}
