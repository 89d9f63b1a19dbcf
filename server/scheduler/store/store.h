/* Durable, ordered keys and values. The service stages the scheduler's records as they are made,
 * and commits once before a batch of answers leaves; so nothing is acknowledged before it is
 * stored, and many records share one write. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

/* A key belongs to another if it goes on from it with this, which sorts before all else in keys. */
#define STORE_SEPARATOR "\t"

typedef muster_status store_visitor(void *context, const char *key, const uint8_t *value,
                                    size_t size, muster_error *error);

struct store {
    /* These two stage a change. If that fails, the next commit says so. */
    void (*put)(struct store *store, const char *key, const uint8_t *value, size_t size);
    void (*drop)(struct store *store, const char *key); /* With all that belongs to it. */

    /* All that was staged, or nothing. After a failure the store takes no more. */
    muster_status (*commit)(struct store *store, muster_error *error);

    /* Fails while there is too little room to take on more than what running jobs need. */
    muster_status (*check_room)(struct store *store, muster_error *error);

    /* Visits every key, in the order of its bytes, until the visitor fails. */
    muster_status (*load)(struct store *store, store_visitor *visit, void *context,
                          muster_error *error);

    /* Drops what was not committed. */
    void (*free)(struct store *store);
};
