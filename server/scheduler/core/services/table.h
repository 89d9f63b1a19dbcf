/* Tables of named entries that callers can wait for. A run has one for its values and one for its
 * routes. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"

/* A value that is given in two parts, which are joined. */
struct value_parts {
    struct byte_string first;
    struct byte_string second;
};

/* Returns NULL if the key has no value. */
const struct entry *table_get(const struct entry_table *table, const char *key);

/* Refuses a key that is empty or invalid. */
muster_status table_check_key(const struct entry_table *table, const char *key,
                              muster_error *error);

/* Sets the key to a copy of the value, and answers those who wait for it. `owner` is NULL except
 * for a route. */
muster_status table_put(struct entry_table *table, const char *key, struct value_parts value,
                        struct node *owner, muster_error *error);

/* Removes the key's value, if it has one. Calls that wait for the key go on waiting. */
void table_delete(struct entry_table *table, const char *key);

/* Removes every value. */
void table_clear(struct entry_table *table);

/* Answers through the `found` effect once the key has a value. With a timeout of 0 it does not
 * wait, and fails with MUSTER_NOT_FOUND. */
muster_status table_await(struct entry_table *table, const struct requester *requester,
                          const char *key, int64_t timeout_ms, void *caller, struct waiter **out,
                          muster_error *error);

/* Gives a page of the entries whose keys have the prefix and sort after `after`, and returns how
 * many. *next is the `after` of the next page, or "" if this is the last. */
size_t table_list(const struct entry_table *table, const char *prefix, const char *after,
                  const struct entry **entries, size_t capacity, const char **next);
