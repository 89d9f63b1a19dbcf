/* The job's key-value store, on the scheduler. It belongs to the run: the next run starts empty.
 *
 * A key is up to 1024 bytes of UTF-8 without control characters, and a value any 512 KiB. Any
 * thread may make these calls. They wait out a scheduler's restart, and take effect once. Where a
 * result is given through a pointer, that may be NULL. Without a scheduler they fail. */
#ifndef MUSTER_KV_H
#define MUSTER_KV_H

#include <muster/node.h>

typedef struct muster_value {
    const void *data; /* Followed by a zero byte that is not counted. */
    size_t bytes;
} muster_value;

typedef struct muster_keys {
    const char *const *keys;
    size_t count;
} muster_keys;

/* Both accept NULL, which is what a call that fails gives. */
MUSTER_API void muster_value_free(muster_value *value);
MUSTER_API void muster_keys_free(muster_keys *keys);

MUSTER_API muster_status muster_kv_set(muster_node *node, const char *key, const void *value,
                                       size_t bytes, muster_error *error);

/* Waits at most that long for the key to have a value. With a timeout of 0, a key without one gives
 * MUSTER_NOT_FOUND; otherwise, MUSTER_DEADLINE_EXCEEDED. */
MUSTER_API muster_status muster_kv_get(muster_node *node, const char *key, int64_t timeout_ms,
                                       muster_value **out, muster_error *error);

/* The same for each of the keys, within one timeout. */
MUSTER_API muster_status muster_kv_wait(muster_node *node, const char *const *keys, size_t count,
                                        int64_t timeout_ms, muster_error *error);

/* The value is a whole number in decimal text. A key without one counts as 0. */
MUSTER_API muster_status muster_kv_add(muster_node *node, const char *key, int64_t amount,
                                       int64_t *sum, muster_error *error);

MUSTER_API muster_status muster_kv_append(muster_node *node, const char *key, const void *value,
                                          size_t bytes, muster_error *error);

/* Sets the value only if it is as expected, where NULL expects none. Either way it succeeds, and
 * *current is the value now, or NULL if there is none. */
MUSTER_API muster_status muster_kv_compare_and_set(muster_node *node, const char *key,
                                                   const void *expected, size_t expected_bytes,
                                                   const void *value, size_t bytes,
                                                   int32_t *was_set, muster_value **current,
                                                   muster_error *error);

MUSTER_API muster_status muster_kv_delete(muster_node *node, const char *key, int32_t *was_present,
                                          muster_error *error);

/* The keys that start with the prefix, or with NULL all, in the order of their bytes. */
MUSTER_API muster_status muster_kv_list(muster_node *node, const char *prefix, muster_keys **out,
                                        muster_error *error);

#endif
