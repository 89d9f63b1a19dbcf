/* Making a change once, however often its request is sent. */
#include "server/scheduler/core/parts.h"

#include <stdlib.h>
#include <string.h>

static struct list *receipts_of(const struct asker *asker)
{
    return asker->node != NULL ? &asker->node->receipts : &asker->run->admin_receipts;
}

static muster_status check_change(const struct asker *asker, size_t more_bytes, muster_error *error)
{
    if (asker->node != NULL && asker->node->state == NODE_REMOVED)
        return error_copy(error, &asker->node->fate);
    if (more_bytes > 0 && retention_check_room(asker->run, more_bytes, error) != MUSTER_OK)
        return MUSTER_RESOURCE_EXHAUSTED;
    return run_check_live(asker->run, error);
}

muster_status receipt_begin(const struct asker *asker, size_t more_bytes, struct receipt **out,
                            int64_t *result, muster_error *error)
{
    *out = NULL;
    muster_status status = text_check_name("requestId", asker->request_id, LIMIT_NAME_BYTES, error);
    if (status != MUSTER_OK)
        return status;
    LIST_EACH (const struct receipt, receipt, receipts_of(asker), in_owner) {
        if (strcmp(receipt->request_id, asker->request_id) != 0)
            continue;
        if (receipt->digest != 0 && asker->digest != 0 && receipt->digest != asker->digest)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "requestId \"%s\" was used for a different request; use a new one",
                             asker->request_id);
        if (result != NULL)
            *result = receipt->result;
        return MUSTER_OK;
    }
    status = check_change(asker, more_bytes, error);
    if (status != MUSTER_OK)
        return status;
    *out = calloc(1, sizeof **out);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

static void drop(struct run *run, struct receipt *receipt)
{
    list_remove(&receipt->in_owner);
    record_drop(run, RECORD_RECEIPT, receipt);
    free(receipt);
}

/* Barriers are counted apart. A node holds its changes back while one of them awaits a retry, but
 * cannot do so for a barrier, since it does not know when that has been passed. */
static void drop_surplus(struct run *run, const struct list *receipts, bool of_barriers)
{
    struct receipt *oldest = NULL;
    size_t count = 0;
    LIST_EACH (struct receipt, receipt, receipts, in_owner) {
        if (receipt->is_barrier == of_barriers && count++ == 0)
            oldest = receipt;
    }
    if (count > LIMIT_RECEIPTS)
        drop(run, oldest);
}

muster_status receipt_end(const struct asker *asker, struct receipt *receipt, muster_status status,
                          int64_t result)
{
    if (status != MUSTER_OK || asker->request_id[0] == '\0') {
        free(receipt);
        return status;
    }
    struct list *receipts = receipts_of(asker);
    const struct receipt *last = list_last(receipts);
    receipt->node = asker->node;
    receipt->number = last != NULL ? last->number + 1 : 1;
    receipt->result = result;
    receipt->digest = asker->digest;
    TEXT_COPY(receipt->request_id, asker->request_id);
    list_append(receipts, &receipt->in_owner, receipt);
    record_change(asker->run, RECORD_RECEIPT, receipt);
    if (receipts->count > LIMIT_RECEIPTS)
        drop_surplus(asker->run, receipts, receipt->is_barrier);
    return MUSTER_OK;
}

void receipts_drop(struct run *run, struct list *receipts)
{
    while (receipts->count > 0)
        drop(run, list_first(receipts));
}
