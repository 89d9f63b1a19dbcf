/* What the scheduler keeps for a job's own use: values, routes, barriers, a log, and its events. As
 * in scheduler.h, a refusal changes nothing, and *out is a call that is still blocked, or NULL. */
#pragma once

#include "server/scheduler/core/scheduler.h"

muster_status scheduler_set_value(const struct requester *requester, const char *key,
                                  struct byte_string value, muster_error *error);
muster_status scheduler_append_value(const struct requester *requester, const char *key,
                                     struct byte_string value, muster_error *error);
muster_status scheduler_add_value(const struct requester *requester, const char *key,
                                  int64_t amount, int64_t *sum, muster_error *error);

/* `expected` is NULL if the key must have no value. */
muster_status scheduler_compare_and_set(const struct requester *requester, const char *key,
                                        const struct byte_string *expected,
                                        struct byte_string value, int64_t *was_set,
                                        muster_error *error);
muster_status scheduler_delete_value(const struct requester *requester, const char *key,
                                     int64_t *was_present, muster_error *error);

/* These three answer through `found`. For a wait, a timeout of 0 is the join timeout; a look-up
 * then does not wait. */
muster_status scheduler_get_value(const struct requester *requester, const char *key, void *caller,
                                  muster_error *error);
muster_status scheduler_wait_value(const struct requester *requester, const char *key,
                                   int64_t timeout_ms, void *caller, struct waiter **out,
                                   muster_error *error);
muster_status scheduler_lookup_route(const struct requester *requester, const char *name,
                                     int64_t timeout_ms, void *caller, struct waiter **out,
                                     muster_error *error);

muster_status scheduler_register_route(const struct requester *requester, const char *name,
                                       const char *address, muster_error *error);
muster_status scheduler_delete_route(const struct requester *requester, const char *name,
                                     int64_t *was_present, muster_error *error);

/* NULL if the key has no value. */
const struct entry *table_get(const struct entry_table *table, const char *key);

/* A page of the entries whose keys have the prefix and come after `after`. Returns how many it
 * gave, and sets *next to what comes after for the next page, or to "". */
size_t table_list(const struct entry_table *table, const char *prefix, const char *after,
                  const struct entry **entries, size_t capacity, const char **next);

/* Answers through `passed`. A size of 0 means all the ranks of the node's role. */
muster_status scheduler_barrier(const struct requester *requester, const char *name, int32_t size,
                                int64_t timeout_ms, void *caller, struct waiter **out,
                                muster_error *error);

muster_status scheduler_log(const struct requester *requester, const char *text,
                            muster_error *error);
muster_status scheduler_send_event(const struct requester *requester, int32_t code,
                                   struct byte_string data, int64_t *sequence, muster_error *error);
