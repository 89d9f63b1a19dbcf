/* A run's key-value store. A retry of a change gets the first result; see receipts.h. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/types.h"

muster_status scheduler_set_value(const struct requester *requester, const char *key,
                                  struct byte_string value, muster_error *error);

/* A key without a value counts as empty. */
muster_status scheduler_append_value(const struct requester *requester, const char *key,
                                     struct byte_string value, muster_error *error);

/* Adds to a value that is a decimal integer. A key without a value counts as 0. */
muster_status scheduler_add_value(const struct requester *requester, const char *key,
                                  int64_t amount, int64_t *sum, muster_error *error);

/* `expected` is NULL if the key must have no value. */
muster_status scheduler_compare_and_set(const struct requester *requester, const char *key,
                                        const struct byte_string *expected,
                                        struct byte_string value, int64_t *was_set,
                                        muster_error *error);

muster_status scheduler_delete_value(const struct requester *requester, const char *key,
                                     int64_t *was_present, muster_error *error);

/* Answers through the `found` effect before it returns, or fails. */
muster_status scheduler_get_value(const struct requester *requester, const char *key, void *caller,
                                  muster_error *error);

/* Answers through the `found` effect once the key has a value. A timeout of 0 means the join
 * timeout. */
muster_status scheduler_wait_value(const struct requester *requester, const char *key,
                                   int64_t timeout_ms, void *caller, struct waiter **out,
                                   muster_error *error);
