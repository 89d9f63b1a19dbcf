#include "server/scheduler/core/services/barrier_wait.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/hash.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/groups/deadlock.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/services/barrier.h"
#include "server/scheduler/core/services/receipts.h"
#include "server/scheduler/core/status/describe.h"
#include "server/scheduler/core/waiter.h"

/* A retry may state another timeout, so only the barrier's name is hashed. */
static uint64_t digest_of(const char *name)
{
    return hash_bytes(HASH_START, name, strlen(name));
}

static void pass(struct waiter *waiter)
{
    const struct scheduler_effects *effects = &waiter->run->scheduler->effects;
    const struct requester requester = {
        .run = waiter->run,
        .node = waiter->node,
        .request_id = waiter->request_id,
        .digest = digest_of(waiter->barrier->name),
    };
    struct request_receipt *receipt;
    muster_error error;
    if (receipt_begin(&requester, 0, &receipt, NULL, &error) != MUSTER_OK) {
        waiter_refuse(waiter, &error);
        return;
    }
    if (receipt != NULL) {
        receipt->is_barrier = true;
        receipt_end(&requester, receipt, MUSTER_OK, 0);
    }
    effects->passed(effects->context, waiter->caller);
    scheduler_withdraw(waiter);
}

static muster_status check_possible(struct run *run, enum role of_role, int32_t size,
                                    muster_error *error)
{
    const struct rank_table *workers = &run->rank_tables[ROLE_WORKER];
    const struct rank_table *servers = &run->rank_tables[ROLE_SERVER];
    if (of_role != 0
            ? run->rank_tables[of_role].finished == 0
            : size <= workers->size + servers->size - workers->finished - servers->finished)
        return MUSTER_OK;
    return run_explain_shortage(run, of_role, "the barrier cannot be passed", error);
}

static void review(struct barrier *barrier)
{
    muster_error error;
    if (check_possible(barrier->run, barrier->of_role, barrier->size, &error) != MUSTER_OK) {
        waiter_refuse_all(&barrier->waiters, &error);
    } else if (barrier_is_full(barrier)) {
        for (size_t left = barrier->waiters.count; left > 0; left--)
            pass(list_first(&barrier->waiters));
    }
}

void barriers_review(struct run *run)
{
    LIST_EACH (struct barrier, barrier, &run->barrier_set.open, in_run)
        review(barrier);
}

void barriers_refuse(const struct node *gone, const muster_error *why)
{
    LIST_EACH (struct barrier, barrier, &gone->run->barrier_set.open, in_run) {
        if (barrier->of_role == gone->role && gone->rank < barrier_size(barrier))
            waiter_refuse_all(&barrier->waiters, why);
    }
}

static int32_t find_late_rank(const struct barrier *barrier)
{
    for (int32_t rank = 0; barrier->of_role != 0 && rank < barrier_size(barrier); rank++) {
        const struct node *node =
            rank_table_holder(&barrier->run->rank_tables[barrier->of_role], rank);
        if (node == NULL || barrier_misses(barrier, node))
            return rank;
    }
    return -1;
}

static void on_overdue(struct timer *timer)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
    const struct barrier *barrier = waiter->barrier;
    if (!waiter_reuse_missing(waiter, barrier))
        error_blame(&waiter->run->cache.missing.words, MUSTER_DEADLINE_EXCEEDED,
                    MUSTER_REASON_TIMEOUT, find_late_rank(barrier), "%s",
                    barrier_describe_late(barrier).text);
    muster_error error = waiter->run->cache.missing.words;
    error_prepend(&error, "after %s", text_duration(waiter->timeout_ms).text);
    waiter->node->abandoned_barrier = barrier->number;
    waiter_refuse(waiter, &error);
}

static muster_status check_request(const struct node *node, const char *name, int32_t size,
                                   muster_error *error)
{
    struct run *run = node->run;
    const int64_t most = run->settings.workers + run->settings.servers;
    const enum role of_role = size == 0 ? node->role : 0;
    if (name[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "name is missing");
    if (size < 0 || size > most)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "size is %d, but job \"%s\" has %lld nodes", size, run->job->name,
                         (long long)most);
    muster_status status = text_check_name("name", name, LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK)
        status = node_check_present(node, error);
    if (status != MUSTER_OK)
        return status;
    if (node->state != NODE_ACTIVE && node->state != NODE_WAITING)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "node %s has no rank", node->id);

    const struct barrier *barrier =
        INDEX_FIND(&run->barrier_set.by_name, name, struct barrier, name);
    if (barrier != NULL && (barrier->of_role != of_role || barrier->size != size))
        return error_blame(
            error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
            "size is %d, but barrier \"%s\" waits for %s%d %s, as %s asked", size, name,
            barrier->of_role != 0 ? "all " : "", barrier_size(barrier),
            barrier->of_role != 0 ? role_plural(barrier->of_role) : "nodes",
            node_label_of(((const struct waiter *)list_first(&barrier->waiters))->node).text);
    return check_possible(run, of_role, size, error);
}

muster_status scheduler_barrier(const struct requester *requester, const char *name, int32_t size,
                                int64_t timeout_ms, void *caller, struct waiter **out,
                                muster_error *error)
{
    const struct scheduler_effects *effects = &requester->run->scheduler->effects;
    struct node *node = requester->node;
    struct request_receipt *receipt;
    *out = NULL;
    struct requester named = *requester;
    named.digest = digest_of(name);
    muster_status status = receipt_begin(&named, 0, &receipt, NULL, error);
    if (status == MUSTER_OK && receipt == NULL)
        effects->passed(effects->context, caller);
    if (receipt == NULL)
        return status;
    free(receipt); /* The request gets its receipt when the barrier is passed. */

    struct waiter *waiter;
    status = check_request(node, name, size, error);
    if (status == MUSTER_OK)
        status =
            waiter_choose_timeout(node, timeout_ms, requester->max_wait_ms, &timeout_ms, error);
    if (status == MUSTER_OK)
        status = waiter_new(requester->run, node, caller, timeout_ms, on_overdue, &waiter, error);
    if (status != MUSTER_OK)
        return status;
    struct barrier *barrier = barrier_find_or_add(node, name, size);
    if (barrier == NULL) {
        scheduler_withdraw(waiter);
        return error_no_memory(error);
    }
    barrier->arrived_count += !barrier_is_reached_by(barrier, node);
    waiter->barrier = barrier;
    waiter->on_withdrawn = barrier_on_withdrawn;
    TEXT_COPY(waiter->request_id, requester->request_id);
    list_append(&barrier->waiters, &waiter->in_queue, waiter);
    review(barrier);
    deadlock_break(requester->run);
    *out = waiter_if_pending(node, waiter);
    return MUSTER_OK;
}
