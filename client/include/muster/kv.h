/* The job's key-value store, on the scheduler. It belongs to the run: the next run starts empty.
 *
 * A key is up to 1024 bytes of UTF-8 without control characters, and a value any 512 KiB. Any
 * thread may make these calls. They wait out a scheduler's restart, and take effect once. Where a
 * result is given through a pointer, that may be NULL. Without a scheduler they fail. */
#ifndef MUSTER_KV_H
#define MUSTER_KV_H

#include <muster/node.h>

/* A value that has been read. Free it with muster_value_free. */
typedef struct muster_value {
    /* The value's bytes, followed by a zero byte that is not counted. */
    const void *data;
    /* The value's length. */
    size_t bytes;
} muster_value;

/* A list of keys. Free it with muster_keys_free. */
typedef struct muster_keys {
    /* The keys, each ending in a zero byte. */
    const char *const *keys;
    /* How many keys there are. */
    size_t count;
} muster_keys;

/* Frees a value. Accepts NULL, which is what a call that fails gives. */
MUSTER_API void muster_value_free(muster_value *value);

/* Frees a list of keys. Accepts NULL, which is what a call that fails gives. */
MUSTER_API void muster_keys_free(muster_keys *keys);

/* Sets a key's value, replacing any that it had. */
MUSTER_API muster_status muster_kv_set(muster_node *node, const char *key, const void *value,
                                       size_t bytes, muster_error *error);

/* Reads a key's value, waiting for at most `timeout_ms` for it to have one. With a timeout of 0, a
 * key without a value gives MUSTER_NOT_FOUND; otherwise it gives MUSTER_DEADLINE_EXCEEDED. */
MUSTER_API muster_status muster_kv_get(muster_node *node, const char *key, int64_t timeout_ms,
                                       muster_value **out, muster_error *error);

/* Waits until each of the keys has a value, within one timeout. It fails as muster_kv_get does. */
MUSTER_API muster_status muster_kv_wait(muster_node *node, const char *const *keys, size_t count,
                                        int64_t timeout_ms, muster_error *error);

/* Adds to a key's value atomically, and gives the sum. The value is a whole number in decimal text,
 * and a key without one counts as 0. */
MUSTER_API muster_status muster_kv_add(muster_node *node, const char *key, int64_t amount,
                                       int64_t *sum, muster_error *error);

/* Appends bytes to a key's value atomically. A key without a value counts as empty. */
MUSTER_API muster_status muster_kv_append(muster_node *node, const char *key, const void *value,
                                          size_t bytes, muster_error *error);

/* Sets the value only if it is as expected, where NULL expects none. Either way it succeeds, and
 * *current is the value now, or NULL if there is none. */
MUSTER_API muster_status muster_kv_compare_and_set(muster_node *node, const char *key,
                                                   const void *expected, size_t expected_bytes,
                                                   const void *value, size_t bytes,
                                                   int32_t *was_set, muster_value **current,
                                                   muster_error *error);

/* Deletes a key's value, and says whether it had one. */
MUSTER_API muster_status muster_kv_delete(muster_node *node, const char *key, int32_t *was_present,
                                          muster_error *error);

/* Lists the keys that start with the prefix, or all keys if that is NULL, in the order of their
 * bytes. */
MUSTER_API muster_status muster_kv_list(muster_node *node, const char *prefix, muster_keys **out,
                                        muster_error *error);

#endif
