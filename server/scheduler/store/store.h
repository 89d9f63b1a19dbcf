/* Durable, ordered keys and values. The service stages the scheduler's records as they are made,
 * and commits once before a batch of answers leaves; so nothing is acknowledged before it is
 * stored, and many records share one write. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

/* A key belongs to another key if it begins with that key and this separator. The separator sorts
 * before every other character in keys. */
#define STORE_SEPARATOR "\t"

typedef muster_status store_visitor(void *context, const char *key, const uint8_t *value,
                                    size_t size, muster_error *error);

struct store {
    /* Stages a value. If staging fails, here or in `drop`, the next commit reports it. */
    void (*put)(struct store *store, const char *key, const uint8_t *value, size_t size);
    /* Stages the removal of the key, and of every key that belongs to it. */
    void (*drop)(struct store *store, const char *key);

    /* Stores all that was staged, or nothing. After a failure the store takes no more changes. */
    muster_status (*commit)(struct store *store, muster_error *error);

    /* Fails while the disk has only the room that is reserved for running jobs. */
    muster_status (*check_room)(struct store *store, muster_error *error);

    /* Visits every key, in the order of its bytes, until the visitor fails. */
    muster_status (*load)(struct store *store, store_visitor *visit, void *context,
                          muster_error *error);

    /* Frees the store, discarding what was not committed. */
    void (*free)(struct store *store);
};
