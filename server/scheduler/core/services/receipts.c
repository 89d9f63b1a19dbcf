#include "server/scheduler/core/services/receipts.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/runs/run.h"

static struct list *receipts_of(const struct requester *requester)
{
    return requester->node != NULL ? &requester->node->receipts : &requester->run->admin.receipts;
}

static muster_status check_change(const struct requester *requester, size_t more_bytes,
                                  muster_error *error)
{
    if (requester->node != NULL && requester->node->state == NODE_REMOVED)
        return error_copy(error, &requester->node->departure.fate);
    if (more_bytes > 0 && retention_check_room(requester->run, more_bytes, error) != MUSTER_OK)
        return MUSTER_RESOURCE_EXHAUSTED;
    return run_check_live(requester->run, error);
}

muster_status receipt_begin(const struct requester *requester, size_t more_bytes,
                            struct request_receipt **out, int64_t *result, muster_error *error)
{
    *out = NULL;
    muster_status status =
        text_check_name("requestId", requester->request_id, LIMIT_NAME_BYTES, error);
    if (status != MUSTER_OK)
        return status;
    LIST_EACH (const struct request_receipt, receipt, receipts_of(requester), in_owner) {
        if (strcmp(receipt->request_id, requester->request_id) != 0)
            continue;
        if (receipt->digest != 0 && requester->digest != 0 && receipt->digest != requester->digest)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "requestId \"%s\" was used for a different request; use a new one",
                             requester->request_id);
        if (result != NULL)
            *result = receipt->result;
        return MUSTER_OK;
    }
    status = check_change(requester, more_bytes, error);
    if (status != MUSTER_OK)
        return status;
    *out = calloc(1, sizeof **out);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

static void drop(struct run *run, struct request_receipt *receipt)
{
    list_remove(&receipt->in_owner);
    record_drop(run, RECORD_RECEIPT, receipt);
    free(receipt);
}

/* Drops the oldest receipt of barriers, or of other changes, if that sort is over the limit. The
 * two sorts are counted separately. A node delays further changes while one awaits a retry, so that
 * receipt is never pushed out. It cannot do the same for a barrier, because it does not know when
 * the barrier has been passed. */
static void drop_surplus(struct run *run, const struct list *receipts, bool of_barriers)
{
    struct request_receipt *oldest = NULL;
    size_t count = 0;
    LIST_EACH (struct request_receipt, receipt, receipts, in_owner) {
        if (receipt->is_barrier == of_barriers && count++ == 0)
            oldest = receipt;
    }
    if (count > LIMIT_RECEIPTS)
        drop(run, oldest);
}

muster_status receipt_end(const struct requester *requester, struct request_receipt *receipt,
                          muster_status status, int64_t result)
{
    if (status != MUSTER_OK || requester->request_id[0] == '\0') {
        free(receipt);
        return status;
    }
    struct list *receipts = receipts_of(requester);
    const struct request_receipt *last = list_last(receipts);
    receipt->node = requester->node;
    receipt->number = last != NULL ? last->number + 1 : 1;
    receipt->result = result;
    receipt->digest = requester->digest;
    TEXT_COPY(receipt->request_id, requester->request_id);
    list_append(receipts, &receipt->in_owner, receipt);
    record_change(requester->run, RECORD_RECEIPT, receipt);
    if (receipts->count > LIMIT_RECEIPTS)
        drop_surplus(requester->run, receipts, receipt->is_barrier);
    return MUSTER_OK;
}

void receipts_drop(struct run *run, struct list *receipts)
{
    while (receipts->count > 0)
        drop(run, list_first(receipts));
}
