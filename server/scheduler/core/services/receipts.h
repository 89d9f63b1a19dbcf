/* Making a change only once, however often its request is sent. Each change that a retry must not
 * repeat goes between receipt_begin and receipt_end, which keep its result under its request id. */
#pragma once

#include "common/base/error.h"
#include "common/base/list.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/run_data.h"

/* Refuses a change that the requester may not make, or for which `more_bytes` do not fit. For a
 * retry, it gives the earlier result and sets *out to NULL. Otherwise *out is a new receipt for
 * receipt_end. `result` may be NULL. */
muster_status receipt_begin(const struct requester *requester, size_t more_bytes,
                            struct request_receipt **out, int64_t *result, muster_error *error);

/* Keeps the receipt if the change succeeded and has a request id, and otherwise frees it. Returns
 * `status`. */
muster_status receipt_end(const struct requester *requester, struct request_receipt *receipt,
                          muster_status status, int64_t result);

/* Drops and frees every receipt in the list. */
void receipts_drop(struct run *run, struct list *receipts);
